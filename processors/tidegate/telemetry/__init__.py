"""Traces, metrics and health endpoints. Importing this package sets nothing up."""
