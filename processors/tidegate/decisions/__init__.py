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
from tidegate.decisions.provider import Capabilities, Provider, ProviderError, RawAnswer, Reply
from tidegate.decisions.questions import Choice, Question, Scale, YesNo, rubric_hash
from tidegate.decisions.request import Image, Request

__all__ = [
    "Answer",
    "Call",
    "Capabilities",
    "Choice",
    "ChoiceAnswer",
    "Failure",
    "FailureKind",
    "Image",
    "Provider",
    "ProviderError",
    "Question",
    "RawAnswer",
    "Reply",
    "Request",
    "Response",
    "Scale",
    "ScaleAnswer",
    "Source",
    "Usage",
    "YesNo",
    "YesNoAnswer",
    "rubric_hash",
]
