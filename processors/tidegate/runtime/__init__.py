"""Runs stages on Kafka: the commit loop, its store, the Faust host and the supervisor."""
