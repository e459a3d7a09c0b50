"""The dispatcher's state of format 1.

A timer of format 1 is restored as one that waits for the watermark. `Delivery.due` is then left
empty, which says just that.
"""

from typing import Any

_RENAMED = {"doubts": "attempts_in_doubt", "has_slot": "is_running", "announced": "told_unknown"}


def effect(old: dict[str, Any]) -> dict[str, Any]:
    if (delivery := old["delivery"]) is None:
        return old
    new = {_RENAMED.get(name, name): value for name, value in delivery.items()}
    if delivery["effect"]["step"] is None:
        # Only a read has a step. Each attempt at a write is either in doubt or did nothing.
        new["unsent"] = delivery["sends"] - len(delivery["doubts"])
    return old | {"delivery": new}
