"""Thinking that a server has left in a model's text. It is never part of the answer."""

import re

_TAG = r"(?:\w+:)?(?:think|thinking|thought|thoughts|reasoning|scratchpad)"
_MARK = re.compile(
    rf"(?P<opens><{_TAG}(?:\s[^<>]{{0,80}})?>|\[THINK\]|◁think▷|<\|begin_of_thought\|>"
    r"|<\|START_THINKING\|>|<\|channel>thought|<\|channel\|>analysis)"
    rf"|</{_TAG}\s*>|\[/THINK\]|◁/think▷|<\|end_of_thought\|>"
    r"|<\|END_THINKING\|>|<channel\|>|<\|channel\|>final<\|message\|>"
    # What is left of gpt-oss's marks when a server drops special tokens.
    r"|(?-i:assistantfinal)",
    re.IGNORECASE,
)


def without_thinking(text: str) -> str:
    """Thinking that is never closed runs to the end.

    A closing mark with no opening one ends thinking that began with the text, since many chat
    templates write the opening mark themselves.
    """
    kept: list[str] = []
    position, is_thinking = 0, False
    for mark in _MARK.finditer(text):
        if not is_thinking:
            kept = [*kept, text[position : mark.start()]] if mark["opens"] else []
        position, is_thinking = mark.end(), bool(mark["opens"])
    return "".join(kept if is_thinking else [*kept, text[position:]])
