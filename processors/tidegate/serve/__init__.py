"""Doors for programs that have no Kafka client."""
