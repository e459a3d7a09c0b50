"""The users' topics as an AsyncAPI 3 document."""

from typing import Any

from tidegate.events.avro import schema_of
from tidegate.events.base import Event
from tidegate.events.calls import Effect
from tidegate.events.codec import PUBLIC_EVENTS
from tidegate.events.versions import NEWEST
from tidegate.kafka.catalogue import Topic, Topics

__all__ = ["asyncapi"]

_DESCRIPTION = (
    "The topics that programs outside Tidegate write and read. A value is JSON, Avro "
    "single-object encoding, or Avro in the Confluent registry's framing. In Avro, free-form "
    "values are JSON text. Read with isolation.level=read_committed."
)


def asyncapi(topics: Topics) -> dict[str, Any]:
    """Operations are Tidegate's own: it receives what users write, and sends the rest."""
    public = [topic for topic in topics if topic.event_type]
    inputs = topics.inputs("intake")
    taken = {topics[name].event_type for name in inputs}
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "Tidegate", "version": str(NEWEST), "description": _DESCRIPTION},
        "channels": {topic.name: _channel(topic, topics.partitions) for topic in public},
        "operations": {
            f"{action}-{topic.name}": {
                "action": action,
                "channel": {"$ref": f"#/channels/{topic.name}"},
            }
            for topic in public
            for action in ["receive" if topic.name in inputs else "send"]
        },
        "components": {
            "messages": {event.__name__: _message(event, event in taken) for event in PUBLIC_EVENTS}
        },
    }


def _channel(topic: Topic, tasks: int) -> dict[str, Any]:
    config: dict[str, Any] = {"cleanup.policy": [topic.config["cleanup.policy"]]}
    for name in ("retention.ms", "delete.retention.ms"):
        if name in topic.config:
            config[name] = int(topic.config[name])
    return {
        "address": topic.full_name,
        "description": topic.doc,
        "messages": {topic.event: {"$ref": f"#/components/messages/{topic.event}"}},
        "bindings": {
            "kafka": {"partitions": topic.partitions(tasks), "topicConfiguration": config}
        },
    }


def _message(event: type[Event], is_input: bool) -> dict[str, Any]:
    headers = {"traceparent": "The W3C trace context."}
    if is_input:
        headers["authorization"] = "In jwt mode: Bearer, a space, and the sender's token."
    if event is Effect:
        headers["dedup-key"] = "The same for every copy of one effect."
    schema = schema_of(event)
    properties = {name: {"type": "string", "description": doc} for name, doc in headers.items()}
    return {
        "name": event.__name__,
        "summary": schema["doc"],
        "headers": {"type": "object", "properties": properties},
        "payload": {"schemaFormat": "application/vnd.apache.avro;version=1.9.0", "schema": schema},
    }
