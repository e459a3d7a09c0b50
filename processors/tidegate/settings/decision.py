"""The decision stage."""

from tidegate.desk.base import Section


class DecisionSettings(Section):
    pass
