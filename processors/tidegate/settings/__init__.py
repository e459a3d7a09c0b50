"""Settings: a desk, and where it runs. They come from `tidegate.yaml` and `TIDEGATE_*`."""

from tidegate.settings.loading import EXAMPLE_DESK, load_policy, load_settings
from tidegate.settings.model import Settings

__all__ = ["EXAMPLE_DESK", "Settings", "load_policy", "load_settings"]
