"""Typed questions about an input, answered by a decision model. Needs no Kafka."""

from tidegate.decisions.answers import (
    Answer,
    Call,
    ChoiceAnswer,
    Failure,
    Response,
    ScaleAnswer,
    Source,
    Usage,
    YesNoAnswer,
)
from tidegate.decisions.building import (
    build_decider,
    build_provider,
    gives_probabilities,
    is_moving_alias,
)
from tidegate.decisions.decider import Decider, Listener
from tidegate.decisions.forms import Filled, questions_of
from tidegate.decisions.provider import Capabilities, Provider, ProviderError, RawAnswer, Reply
from tidegate.decisions.providers.scripted import ScriptedProvider
from tidegate.decisions.request import Image, Request
from tidegate.decisions.tiers import Tier, Tiers
from tidegate.settings.decider import (
    DeciderSettings,
    LocalSettings,
    NoneSettings,
    PluginSettings,
    ProviderSettings,
)
from tidegate.settings.failures import FailureKind
from tidegate.settings.http_providers import ChatSettings, OpenAISettings, SystemOneSettings
from tidegate.settings.questions import Choice, Question, Scale, YesNo, rubric_hash
from tidegate.settings.redaction import Redaction
from tidegate.settings.scripted import ScriptedSettings

__all__ = [
    "Answer",
    "Call",
    "Capabilities",
    "ChatSettings",
    "Choice",
    "ChoiceAnswer",
    "Decider",
    "DeciderSettings",
    "Failure",
    "FailureKind",
    "Filled",
    "Image",
    "Listener",
    "LocalSettings",
    "NoneSettings",
    "OpenAISettings",
    "PluginSettings",
    "Provider",
    "ProviderError",
    "ProviderSettings",
    "Question",
    "RawAnswer",
    "Redaction",
    "Reply",
    "Request",
    "Response",
    "Scale",
    "ScaleAnswer",
    "ScriptedProvider",
    "ScriptedSettings",
    "Source",
    "SystemOneSettings",
    "Tier",
    "Tiers",
    "Usage",
    "YesNo",
    "YesNoAnswer",
    "build_decider",
    "build_provider",
    "gives_probabilities",
    "is_moving_alias",
    "questions_of",
    "rubric_hash",
]
