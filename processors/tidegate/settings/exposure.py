"""Defaults that suit one machine are refused on a cluster that others can reach."""

from collections.abc import Iterable
from ipaddress import ip_address

from tidegate.settings.model import Settings


def bootstrap_hosts(settings: Settings) -> list[str]:
    """From entries such as `kafka:9092`, `[::1]:9092` and `SSL://kafka`."""
    entries = (
        entry.strip().rpartition("://")[2] for entry in settings.bootstrap_servers.split(",")
    )
    return [(entry.rpartition(":")[0] or entry).strip("[]") for entry in entries if entry]


def first_remote(hosts: Iterable[str]) -> str | None:
    return next((host for host in hosts if not _is_loopback(host)), None)


def identity_problem(settings: Settings, hosts: Iterable[str]) -> str | None:
    if "mode" in settings.identity.model_fields_set or (host := first_remote(hosts)) is None:
        return None
    return (
        f"The broker {host} is not on loopback, so the desk must state identity.mode. With `jwt`, "
        "every record needs a token. With `trusted`, whoever can write to Kafka can ask and "
        "approve under any name."
    )


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
