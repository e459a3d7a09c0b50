"""Bounds on the values that users and models can put into a label or a span's name."""

import re
from collections.abc import Collection

OTHER = "_OTHER"


class FirstFew:
    """Lets through the first `most` distinct values that look like names."""

    def __init__(self, pattern: str, most: int) -> None:
        self._pattern = re.compile(pattern, re.ASCII)
        self._most = most
        self._seen: set[str] = set()

    def __call__(self, value: str | None) -> str | None:
        if value is None or value in self._seen:
            return value
        if len(self._seen) >= self._most or not self._pattern.fullmatch(value):
            return OTHER
        self._seen.add(value)
        return value


class Labels:
    def __init__(self, tools: Collection[str]) -> None:
        self.tools = frozenset(tools)
        self.code = FirstFew(r"[a-z][a-z0-9_]{0,63}", 128)
        self.model = FirstFew(r"[\w.:/@+-]{1,128}", 32)
        self.rule = FirstFew(r".{1,128}", 256)

    def tool(self, name: str) -> str:
        return name if name in self.tools else OTHER
