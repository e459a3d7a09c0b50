"""Make the providers that settings describe, and tell what they will be able to do."""

import re
from collections.abc import Iterable
from importlib.metadata import entry_points
from pathlib import Path

from tidegate.decisions.decider import Decider, Listener
from tidegate.decisions.provider import Provider
from tidegate.decisions.providers.none import NoProvider
from tidegate.decisions.providers.scripted import ScriptedProvider
from tidegate.errors import InputError
from tidegate.settings.decider import (
    ENTRY_POINT_GROUP,
    DeciderSettings,
    LocalSettings,
    NoneSettings,
    PluginSettings,
    ProviderSettings,
)
from tidegate.settings.http_providers import ChatSettings, OpenAISettings, SystemOneSettings
from tidegate.settings.scripted import ScriptedSettings

_PINNED = re.compile(r"(\d+\.\d+\.\d+|20\d{6}|20\d\d-\d\d-\d\d)$")
_MOVING = re.compile(r"(^|[-:/@_])(latest|preview|auto)$")
_VERSIONED_FAMILY = re.compile(r"(^|/)(jev|gpt(?!-oss)|chatgpt|o\d)(-|$)")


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
