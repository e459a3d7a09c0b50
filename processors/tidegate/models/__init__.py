"""The model stages' work, with no Kafka: a question in, an answer out. They hold no authority."""

from tidegate.models.base import Worker, prices_of
from tidegate.models.decision import DecisionWorker, build_decision_worker, routing_question
from tidegate.models.draft import DraftWorker, build_draft_worker

__all__ = [
    "DecisionWorker",
    "DraftWorker",
    "Worker",
    "build_decision_worker",
    "build_draft_worker",
    "prices_of",
    "routing_question",
]
