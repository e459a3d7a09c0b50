"""Choose and configure providers from settings."""

import re
from collections.abc import Iterable, Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Discriminator, Field, JsonValue, Tag, field_validator

from tidegate.decisions.answers import FailureKind
from tidegate.decisions.decider import (
    DEFAULT_CONCURRENCY,
    DEFAULT_FALLBACK_ON,
    DEFAULT_TIMEOUT,
    Decider,
    Listener,
)
from tidegate.decisions.local.settings import LocalSettings
from tidegate.decisions.provider import Provider
from tidegate.decisions.providers.none import NoProvider
from tidegate.decisions.providers.scripted import ScriptedProvider, ScriptedSettings
from tidegate.decisions.providers.settings import ChatSettings, OpenAISettings, SystemOneSettings
from tidegate.decisions.redaction import DEFAULT_REDACTIONS, Redact
from tidegate.errors import InputError

ENTRY_POINT_GROUP = "tidegate.decision_providers"
_BUILT_IN = ("local", "systemone", "openai", "chat", "scripted", "none")
_PINNED = re.compile(r"(\d+\.\d+\.\d+|20\d{6}|20\d\d-\d\d-\d\d)$")
_MOVING = re.compile(r"(^|[-:/@_])(latest|preview|auto)$")
_VERSIONED_FAMILY = re.compile(r"(^|/)(jev|gpt(?!-oss)|chatgpt|o\d)(-|$)")


class _Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)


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


def build_decider(
    settings: DeciderSettings, base_dir: Path | str = ".", *, listeners: Iterable[Listener] = ()
) -> Decider:
    """Make the decider that the settings describe. Relative paths start from `base_dir`."""
    return Decider(
        [build_provider(each, base_dir) for each in settings.providers],
        timeout=settings.timeout_seconds,
        concurrency=settings.concurrency,
        fallback_on=settings.fallback_on,
        redact=settings.redact,
        capture=settings.capture,
        listeners=listeners,
    )


def build_provider(settings: ProviderSettings, base_dir: Path | str = ".") -> Provider:
    """Make one provider, importing only the libraries that it needs."""
    match settings:
        case LocalSettings():
            from tidegate.decisions.local import LocalProvider

            return LocalProvider(settings, Path(base_dir))
        case SystemOneSettings():
            from tidegate.decisions.providers.systemone import SystemOneProvider

            return SystemOneProvider(settings)
        case OpenAISettings():
            from tidegate.decisions.providers.openai import OpenAIProvider

            return OpenAIProvider(settings)
        case ChatSettings():
            from tidegate.decisions.providers.chat import JsonProvider, LogprobsProvider

            return (LogprobsProvider if settings.mode == "logprobs" else JsonProvider)(settings)
        case ScriptedSettings():
            return ScriptedProvider(**dict(settings))
        case NoneSettings():
            return NoProvider()
        case PluginSettings():
            return _build_plugin(settings, Path(base_dir))


def gives_probabilities(
    settings: DeciderSettings, question: str | None = None, base_dir: Path | str = "."
) -> bool:
    """Whether the first provider to take the named choice, or any, measures probabilities.

    It needs no API key and loads no model. Only a plug-in has to be built to find out.
    """
    for provider in settings.providers:
        match provider:
            case NoneSettings():
                continue
            case ScriptedSettings() if question is not None:
                if lines := provider.lines_for(question):
                    return not all(isinstance(line, bool | str) for line in lines)
            case ChatSettings():
                return provider.mode == "logprobs"
            case PluginSettings():
                return build_provider(provider, base_dir).capabilities.probabilities
            case _:
                return True
    return False


def is_moving_alias(model: str) -> bool:
    """Whether the name can come to mean another model, and so void thresholds and results.

    True of names that end in `latest` or `preview`, and of Jev and GPT names that lack a full
    version or a date. Other servers' naming is not known, so their other names count as pinned.
    """
    name = model.strip().lower()
    if _MOVING.search(name):
        return True
    return bool(_VERSIONED_FAMILY.search(name)) and not _PINNED.search(name)


def _build_plugin(settings: PluginSettings, base_dir: Path) -> Provider:
    entry = entry_points(group=ENTRY_POINT_GROUP)[settings.kind]
    which = f"Decision provider {settings.kind!r} ({entry.value})"
    try:
        factory = entry.load()
    except (ImportError, AttributeError) as error:
        raise InputError(f"{which} cannot be loaded: {error}. Reinstall its package.") from error
    provider = factory(dict(settings.options), base_dir)
    if not isinstance(provider, Provider):
        raise InputError(f"{which} must return a Provider, not a {type(provider).__name__}.")
    return provider
