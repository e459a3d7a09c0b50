"""Tells staff, through Apprise, of what waits for them.

`items`, `channel` and `wording` are pure. `sending` talks to Apprise, and `service` to Kafka.
"""
