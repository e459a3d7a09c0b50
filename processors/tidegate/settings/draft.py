"""The draft stage."""

from tidegate.desk.base import Section


class DraftSettings(Section):
    pass
