"""The experiment."""

from tidegate.desk.base import Section


class EvaluationSettings(Section):
    pass
