"""Typed questions about an input, answered by a decision model. Needs no Kafka."""

from tidegate.decisions.answers import (
    Answer,
    Call,
    ChoiceAnswer,
    Failure,
    FailureKind,
    Response,
    ScaleAnswer,
    Source,
    Usage,
    YesNoAnswer,
)
from tidegate.decisions.decider import Decider, Listener
from tidegate.decisions.forms import Filled, questions_of
from tidegate.decisions.local.settings import LocalSettings
from tidegate.decisions.provider import Capabilities, Provider, ProviderError, RawAnswer, Reply
from tidegate.decisions.providers.scripted import ScriptedProvider, ScriptedSettings
from tidegate.decisions.providers.settings import ChatSettings, OpenAISettings, SystemOneSettings
from tidegate.decisions.questions import Choice, Question, Scale, YesNo, rubric_hash
from tidegate.decisions.redaction import Redaction
from tidegate.decisions.request import Image, Request
from tidegate.decisions.settings import (
    DeciderSettings,
    NoneSettings,
    PluginSettings,
    ProviderSettings,
    build_decider,
    build_provider,
    gives_probabilities,
    is_moving_alias,
)
from tidegate.decisions.tiers import Tier, Tiers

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
