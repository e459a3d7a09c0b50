"""The proxy that HTTP_PROXY, HTTPS_PROXY and NO_PROXY give for a URL.

The HTTP clients' own `trust_env` would also send passwords from ~/.netrc to targets.
"""

from ipaddress import ip_address, ip_network
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

from yarl import URL


class Proxies:
    """The variables as they were when this was made. This machine is never reached by proxy."""

    def __init__(self) -> None:
        self._variables = getproxies_environment()

    def for_url(self, url: URL) -> str | None:
        proxy, host = self._variables.get(url.scheme), url.host or ""
        if not proxy or host == "localhost" or self._is_exempt_address(host):
            return None
        if proxy_bypass_environment(f"{host}:{url.port}", self._variables):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"

    def _is_exempt_address(self, host: str) -> bool:
        entries = self._variables.get("no", "").split(",")
        return any(_is_within(host, network) for network in ("127.0.0.0/8", "::1", *entries))


def _is_within(host: str, network: str) -> bool:
    try:
        return ip_address(host) in ip_network(network.strip(), strict=False)
    except ValueError:
        return False
