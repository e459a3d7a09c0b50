"""The local decision model: a frozen sentence encoder, and a small classifier for each question.

Names are imported when first used, so that importing `text` does not load ONNX Runtime.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tidegate.decisions.local.embedder import Embedder
    from tidegate.decisions.local.provider import LocalProvider

__all__ = ["Embedder", "LocalProvider"]

_MODULES = {"Embedder": "embedder", "LocalProvider": "provider"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
