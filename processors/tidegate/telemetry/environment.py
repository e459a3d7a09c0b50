"""Which signals the standard `OTEL_*` variables ask for. This imports nothing of the SDK.

The SDK meets a bad value with a warning and a default, such as sampling everything, and some of its
warnings quote a header. So values are checked here first, and no message repeats a URL or a header.
"""

import re
from collections.abc import Mapping
from typing import Literal
from urllib.parse import urlsplit

from tidegate.errors import InputError

Signal = Literal["TRACES", "METRICS"]

_PROTOCOL = "http/protobuf"
_SAMPLERS = ("always_on", "always_off", "traceidratio")
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+[ \t]*=[ \t!#-+\--:<-\[\]-~]*", re.ASCII)


def is_disabled(environ: Mapping[str, str]) -> bool:
    return environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"


def is_exported(signal: Signal, environ: Mapping[str, str]) -> bool:
    """Raises `InputError` if the signal is asked for in a way that cannot work."""
    given = {name: value.strip() for name, value in environ.items() if value.strip()}
    if is_disabled(environ):
        return False

    def variable(option: str) -> str:
        own = f"OTEL_EXPORTER_OTLP_{signal}_{option}"
        return own if own in given else f"OTEL_EXPORTER_OTLP_{option}"

    endpoint, protocol, headers = map(variable, ("ENDPOINT", "PROTOCOL", "HEADERS"))
    chosen = f"OTEL_{signal}_EXPORTER"
    exporter = given.get(chosen, "otlp" if endpoint in given else "none").lower()
    if exporter == "none":
        return False
    if exporter != "otlp":
        raise InputError(
            f"{chosen} is {exporter!r}. Use otlp or none; "
            "Prometheus can scrape /metrics on telemetry.health_port."
        )
    if given.get(protocol, _PROTOCOL).lower() != _PROTOCOL:
        raise InputError(
            f"{protocol} is {given[protocol]!r}, and Tidegate exports only {_PROTOCOL}. "
            "Set that, and use the collector's HTTP port, which is usually 4318."
        )
    if endpoint in given and not _is_plain_url(environ[endpoint]):
        raise InputError(
            f"{endpoint} must be a URL such as http://collector:4318, with no user or password. "
            "Credentials go in OTEL_EXPORTER_OTLP_HEADERS."
        )
    for name in (headers, "OTEL_EXPORTER_OTLP_HEADERS"):
        pairs = filter(None, map(str.strip, given.get(name, "").split(",")))
        if not all(map(_HEADER.fullmatch, pairs)):
            raise InputError(f"{name} must be name=value pairs, URL-encoded, between commas.")
    if signal == "TRACES":
        _check_sampler(environ)
    return True


def _is_plain_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        reachable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return False
    return bool(reachable) and "@" not in parts.netloc and " " not in url


def _check_sampler(environ: Mapping[str, str]) -> None:
    sampler = (environ.get("OTEL_TRACES_SAMPLER") or "always_on").lower()
    kind = sampler.removeprefix("parentbased_")
    if kind not in _SAMPLERS:
        raise InputError(
            f"OTEL_TRACES_SAMPLER is {sampler!r}. "
            f"Use one of {', '.join(_SAMPLERS)}, with or without parentbased_ before it."
        )
    ratio = environ.get("OTEL_TRACES_SAMPLER_ARG") or "1"
    if kind == "traceidratio" and not _is_ratio(ratio):
        raise InputError(f"OTEL_TRACES_SAMPLER_ARG is {ratio!r}. Use a number from 0 to 1.")


def _is_ratio(text: str) -> bool:
    try:
        return 0 <= float(text) <= 1
    except ValueError:
        return False
