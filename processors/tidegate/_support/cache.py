"""Where downloads and models trained on first use are kept."""

import os
from pathlib import Path

from platformdirs import user_cache_path

__all__ = ["cache_dir"]


def cache_dir() -> Path:
    chosen = os.environ.get("TIDEGATE_CACHE_DIR")
    return Path(chosen).expanduser().absolute() if chosen else user_cache_path("tidegate")
