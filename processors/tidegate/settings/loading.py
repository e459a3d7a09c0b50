"""Reading settings and policy from files and the environment."""

import os
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsError

from tidegate.core.policy import Policy
from tidegate.errors import InputError
from tidegate.settings import mistakes
from tidegate.settings.document import Document, Place, read_text
from tidegate.settings.exposure import bootstrap_hosts, first_remote, identity_problem
from tidegate.settings.model import Settings

__all__ = ["EXAMPLE_DESK", "load_policy", "load_settings", "read_text"]

_FILE = "tidegate.yaml"
EXAMPLE_DESK = Path(__file__).parent.parent / "example" / _FILE
_NEAR_NAMES = ("tidegate.yml", "tidegate.yaml.txt", "Tidegate.yaml")
_COLLECTIONS = ("model_type", "dict_type", "list_type")
_MOST_PROBLEMS = 20


class _Environment(Settings, BaseSettings):  # type: ignore[misc]
    """Lends the settings' fields to pydantic-settings, which reads the variables."""


def load_settings(config: Path | str | None = None, **overrides: Any) -> Settings:
    """Read `config`, or else `./tidegate.yaml`, or else, on loopback, the example desk.

    `TIDEGATE_*` variables win over the file, and `overrides` over both.
    """
    found = _find(config)
    document = Document(found or EXAMPLE_DESK)
    base_dir = document.path.parent.resolve()
    if isinstance(state_dir := document.values.get("state_dir"), str):
        document.values["state_dir"] = base_dir / Path(state_dir).expanduser()
    variables = _variables()
    values = {"base_dir": base_dir} | _merged(_merged(document.values, variables), overrides)
    try:
        settings = _validated(values)
    except ValidationError as error:
        # A misspelt key also leaves a required one missing, and is the better thing to read first.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        lines = []
        for problem in problems[:_MOST_PROBLEMS]:
            place = mistakes.place_of(problem, values)
            where = _origin(place, document, variables, overrides)
            lines.append(f"{where}: {mistakes.describe(problem, place)}")
        raise InputError("\n".join(lines)) from None
    mistakes.refuse_near_misses(document.variables, repr(settings.model_dump(warnings=False)))
    hosts = bootstrap_hosts(settings)
    if found is None and (host := first_remote(hosts)):
        raise InputError(
            f"There is no {_FILE} here, and the example desk is not used unasked with the broker "
            f"{host}. Name your desk with --config or TIDEGATE_CONFIG; `tidegate init` writes one."
        )
    if unstated := identity_problem(settings, hosts):
        raise InputError(f"{document.path}: {unstated}")
    settings.source.path, settings.source.overrides = document.path.absolute(), overrides
    return settings


def load_policy(settings: Settings, directory: Path | None = None) -> Policy:
    """Parse and validate the Cedar files of the desk, or those in `directory`."""
    directory = directory or settings.base_dir / settings.policy.directory
    # Editors and macOS leave hidden files beside the real ones.
    paths = sorted(path for path in directory.glob("*") if not path.name.startswith("."))
    for path in paths:
        # To pass over such a file in silence could drop a forbid rule.
        if path.suffix != ".cedar" and path.name.lower().endswith((".cedar", ".cedar.txt")):
            raise InputError(f"{path}: rename the file so that it ends in .cedar, or remove it.")
    files = {path.name: read_text(path) for path in paths if path.suffix == ".cedar"}
    if not files:
        raise InputError(f"{directory}: there is no .cedar file here, so nothing would be allowed.")
    return Policy.of(settings, files)


def _find(config: Path | str | None) -> Path | None:
    if named := config or os.environ.get("TIDEGATE_CONFIG"):
        path = Path(named)
        return path / _FILE if path.is_dir() else path
    if Path(_FILE).exists():
        return Path(_FILE)
    for name in _NEAR_NAMES:
        # The example desk must not run in the place of a user's own.
        if Path(name).exists():
            raise InputError(f"{name}: rename the file to {_FILE}, or name it with --config.")
    return None


def _variables() -> dict[str, Any]:
    source = EnvSettingsSource(
        _Environment,
        env_prefix=mistakes.PREFIX,
        env_nested_delimiter=mistakes.NESTING,
        env_ignore_empty=True,
    )
    try:
        return source()
    except SettingsError as error:
        section = str(error).split('"')[1]
        raise InputError(
            f"{mistakes.variable_of((section,))}, or a variable that starts so, is not JSON. "
            'A list or a section is written as JSON, such as ["a", "b"].'
        ) from None


def _validated(values: dict[str, Any]) -> Settings:
    """A section whose lines are all commented out reads as null, and counts as left out."""
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        emptied = [problem for problem in error.errors() if _is_empty_section(problem)]
        if not emptied:
            raise
    pruned = values
    for problem in emptied:
        pruned = _without(pruned, mistakes.place_of(problem, values))
    return Settings.model_validate(pruned)


def _is_empty_section(problem: ErrorDetails) -> bool:
    return problem["type"] in _COLLECTIONS and problem["input"] is None


def _without(values: Any, place: Place) -> Any:
    if not isinstance(values, dict) or place[0] not in values:
        return values
    if len(place) == 1:
        return {name: item for name, item in values.items() if name != place[0]}
    return values | {place[0]: _without(values[place[0]], place[1:])}


def _origin(
    place: Place, document: Document, variables: dict[str, Any], overrides: dict[str, Any]
) -> str:
    if _sets(overrides, place):
        return "The options given"
    # A fault of a whole section is the file's, if the file has that section.
    set_by = (mistakes.variable_of(place[:length]) for length in range(len(place), 0, -1))
    if _sets(variables, place):
        variable = next((name for name in set_by if name in os.environ), None)
        if variable or not _sets(document.values, place):
            return variable or mistakes.variable_of(place) + mistakes.NESTING + "*"
    return document.where(place)


def _sets(values: Any, place: Place) -> bool:
    for name in place:
        if not isinstance(values, dict):
            return True
        if name not in values:
            return False
        values = values[name]
    return bool(place)


def _merged(base: Any, over: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return base | {name: _merged(base.get(name), item) for name, item in over.items()}
