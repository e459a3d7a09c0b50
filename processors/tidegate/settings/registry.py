"""The Schema Registry."""

from tidegate.desk.base import Section


class RegistrySettings(Section):
    pass
