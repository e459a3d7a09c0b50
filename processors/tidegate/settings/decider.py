"""Which decision providers are asked, and in what order. Importing these loads no model or SDK."""

from collections.abc import Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Discriminator, Field, JsonValue, Tag, field_validator

from tidegate.settings.failures import FailureKind
from tidegate.settings.http_providers import ChatSettings, OpenAISettings, SystemOneSettings
from tidegate.settings.redaction import DEFAULT_REDACTIONS, Redact
from tidegate.settings.scripted import ScriptedSettings

ENTRY_POINT_GROUP = "tidegate.decision_providers"
_BUILT_IN = ("local", "systemone", "openai", "chat", "scripted", "none")

DEFAULT_TIMEOUT = 5.0
DEFAULT_CONCURRENCY = 16
# The other kinds are a model's verdict on the input. Asking around until some model does answer
# would turn doubt into a guess.
DEFAULT_FALLBACK_ON = (
    FailureKind.TIMEOUT,
    FailureKind.CAPACITY,
    FailureKind.UNAVAILABLE,
    FailureKind.UNPARSEABLE,
    FailureKind.OVERLONG,
    FailureKind.INVALID,
    FailureKind.UNSUPPORTED,
)


class _Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)


class LocalSettings(BaseModel):
    """Which questions the local model answers, and from what. Paths are relative to the desk."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    kind: Literal["local"] = "local"
    questions: dict[str, Path] = Field(
        default_factory=dict,
        description="For each question's name, a folder that `tidegate train` wrote, "
        "or a JSONL or CSV file of examples, which is trained on first use.",
    )
    encoder: Path | None = Field(
        default=None,
        description="A model's name on the hub, or a folder, with ONNX or safetensors weights. "
        "Without it, all-MiniLM-L6-v2 is downloaded once.",
    )
    threads: int = Field(default=1, ge=1, le=256, description="CPU threads for the encoder.")


class NoneSettings(_Settings):
    """No decision model: every question fails."""

    kind: Literal["none"] = "none"


class PluginSettings(_Settings):
    """A provider that an installed package registers, under the name `kind`."""

    kind: str
    options: dict[str, JsonValue] = Field(default_factory=dict)

    @field_validator("kind")
    @classmethod
    def _installed(cls, kind: str) -> str:
        installed = sorted(entry_points(group=ENTRY_POINT_GROUP).names)
        if kind not in installed:
            raise ValueError(
                f"there is no provider {kind!r}; use one of {', '.join([*_BUILT_IN, *installed])}, "
                f"or install a package that registers it under {ENTRY_POINT_GROUP}"
            )
        return kind


def _tag(settings: Any) -> str | None:
    is_mapping = isinstance(settings, Mapping)
    kind = settings.get("kind") if is_mapping else getattr(settings, "kind", None)
    if not isinstance(kind, str):
        return None
    return kind if kind in _BUILT_IN else "plugin"


ProviderSettings = Annotated[
    Annotated[LocalSettings, Tag("local")]
    | Annotated[SystemOneSettings, Tag("systemone")]
    | Annotated[OpenAISettings, Tag("openai")]
    | Annotated[ChatSettings, Tag("chat")]
    | Annotated[ScriptedSettings, Tag("scripted")]
    | Annotated[NoneSettings, Tag("none")]
    | Annotated[PluginSettings, Tag("plugin")],
    Discriminator(
        _tag,
        custom_error_type="provider_kind",
        custom_error_message=f"A provider needs a `kind`, such as {', '.join(_BUILT_IN)}",
    ),
]


class DeciderSettings(_Settings):
    """Providers in the order that they are tried, and what holds for all of them."""

    providers: tuple[ProviderSettings, ...] = (LocalSettings(),)
    timeout_seconds: float = Field(default=DEFAULT_TIMEOUT, gt=0, allow_inf_nan=False)
    concurrency: int = Field(default=DEFAULT_CONCURRENCY, ge=1)
    fallback_on: tuple[FailureKind, ...] = DEFAULT_FALLBACK_ON
    redact: tuple[Redact, ...] = DEFAULT_REDACTIONS
    capture: bool = False

    # Not `min_length`, which also complains when a listed provider merely has a mistake in it.
    @field_validator("providers")
    @classmethod
    def _some(cls, providers: tuple[ProviderSettings, ...]) -> tuple[ProviderSettings, ...]:
        if not providers:
            raise ValueError("list at least one provider; `kind: none` runs without a model")
        return providers
