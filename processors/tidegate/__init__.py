"""Tidegate: rules, then a decision model, then a chat model, with a gateway before every tool."""
