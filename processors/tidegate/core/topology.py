"""Where a record goes: which stages read each topic, and which task a key belongs to.

topics.yaml is the one statement of who reads and writes what. The workers and the in-memory driver
both take it from here.
"""

import struct
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

# A pause or a cancel that came while a task had no worker must overtake the task's backlog.
URGENT_INPUT = {"intake": "commands", "dispatcher": "controls"}

_SEED, _MULTIPLIER, _WORD = 0x9747B28C, 0x5BD1E995, 0xFFFFFFFF


class Topology(NamedTuple):
    """`topics` has each topic's fields as the file gives them, by its name or name pattern."""

    partitions: int
    topics: Mapping[str, Mapping[str, Any]]

    def readers(self, topic: str) -> tuple[str, ...]:
        """The stages and outside roles that read it. No stage reads an event tool's topic."""
        return tuple(self.topics.get(topic, {}).get("readers", ()))


@cache
def topology() -> Topology:
    document = yaml.safe_load(shipped("topics.yaml").read_text(encoding="utf-8"))
    return Topology(document["partitions"], document["topics"])


def shipped(name: str) -> Path:
    """A file of the repository's root, which a wheel carries inside the package."""
    package = Path(__file__).parent.parent
    packed = package / name
    return packed if packed.exists() else package.parent.parent / name


def partition_of(key: bytes, partitions: int) -> int:
    """Kafka's murmur2 partitioner, for code that may not import a Kafka client.

    The workers call librdkafka's, which is faster. A test holds the two equal.
    """
    whole = len(key) - len(key) % 4
    mixed = _SEED ^ len(key)
    for (word,) in struct.iter_unpack("<I", key[:whole]):
        spread = word * _MULTIPLIER & _WORD
        mixed = (mixed * _MULTIPLIER ^ (spread ^ spread >> 24) * _MULTIPLIER) & _WORD
    if rest := key[whole:]:
        mixed = (mixed ^ int.from_bytes(rest, "little")) * _MULTIPLIER & _WORD
    mixed = (mixed ^ mixed >> 13) * _MULTIPLIER & _WORD
    return ((mixed ^ mixed >> 15) & 0x7FFFFFFF) % partitions
