"""Traces, metrics and costs. Importing this package sets nothing up."""
