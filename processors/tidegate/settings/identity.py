"""How intake establishes who sent a record."""

from tidegate.desk.base import Section


class IdentitySettings(Section):
    pass
