"""Faults that a person can mend. A denial or a failed answer is a value, never one of these."""


class TidegateError(Exception):
    """A fault whose message names the cause and the remedy. The command line exits 1."""


class InputError(TidegateError):
    """Settings, a policy, a data file or an argument is wrong. The command line exits 2."""


class MissingExtraError(InputError):
    """A feature needs an optional group of dependencies."""

    def __init__(self, feature: str, extra: str = "local") -> None:
        super().__init__(
            f"{feature} needs the '{extra}' extra. "
            f"In a clone of Tidegate, run: pip install '.[{extra}]'"
        )
