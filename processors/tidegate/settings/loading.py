"""Reading settings and policy from files and the environment."""

import os
import re
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource

from tidegate.errors import InputError
from tidegate.policy import Policy
from tidegate.settings.model import Settings

EXAMPLE_DESK = Path(__file__).parent.parent / "example" / "tidegate.yaml"
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


class _Environment(Settings, BaseSettings):
    """Lends the settings' fields to pydantic-settings, which reads the variables."""


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: the file is not UTF-8. Save it as UTF-8.") from None


def load_settings(config: Path | str | None = None, **overrides: Any) -> Settings:
    """Read `config`, or else `./tidegate.yaml`, or else the example desk.

    `TIDEGATE_*` variables win over the file, and `overrides` over both.
    """
    path = Path(config or os.environ.get("TIDEGATE_CONFIG") or "tidegate.yaml")
    if path == Path("tidegate.yaml") and not config and not path.exists():
        path = EXAMPLE_DESK
    if path.is_dir():
        path /= "tidegate.yaml"
    try:
        document = yaml.safe_load(read_text(path)) or {}
    except yaml.YAMLError as error:
        raise InputError(f"{path}: {error}") from None
    variables = EnvSettingsSource(_Environment, env_prefix="TIDEGATE_", env_nested_delimiter="__")
    values = _merged(_merged(_expanded(document), variables()), overrides)
    try:
        return Settings.model_validate({"base_dir": path.parent.resolve()} | values)
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise InputError(f"{path}: {'; '.join(problems)}") from None


def load_policy(settings: Settings, directory: Path | None = None) -> Policy:
    """Parse and validate the Cedar files of the desk, or those in `directory`."""
    directory = directory or settings.base_dir / settings.policy.directory
    files = {path.name: read_text(path) for path in sorted(directory.glob("*.cedar"))}
    if not files:
        raise InputError(f"{directory}: there is no .cedar file here, so nothing would be allowed.")
    return Policy.of(settings, files)


def _expanded(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _expanded(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item) for item in value]
    return _VARIABLE.sub(_lookup, value) if isinstance(value, str) else value


def _lookup(match: re.Match[str]) -> str:
    value = os.environ.get(match[1]) or match[2]
    if value is None:
        raise InputError(f"The settings use ${{{match[1]}}}, and that variable is not set.")
    return value


def _merged(base: Any, over: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return base | {name: _merged(base.get(name), item) for name, item in over.items()}
