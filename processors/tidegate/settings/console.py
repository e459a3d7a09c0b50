"""The web console."""

from tidegate.desk.base import Section


class ConsoleSettings(Section):
    pass
