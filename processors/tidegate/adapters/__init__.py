"""How the dispatcher reaches a tool's target. These names are for writing your own adapter."""

from tidegate.adapters.protocol import Adapter, AskingAdapter, Call, Reply

__all__ = ["Adapter", "AskingAdapter", "Call", "Reply"]
