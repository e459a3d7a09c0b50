"""Who is at the page. The console keeps no session: each HTTP request proves it again."""

import asyncio
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple, Protocol
from urllib.parse import unquote

from tidegate.console.guard import RefusedError
from tidegate.core.stage import UnavailableError
from tidegate.errors import InputError
from tidegate.events import Identity, Principal, Reason
from tidegate.identity import Verifier
from tidegate.settings import Settings

DEMO_PRINCIPALS = (
    Principal(id="sup-1", roles=["supervisor"]),
    Principal(id="agent-4", roles=["support"]),
    Principal(id="cust-17", roles=["customer"], attributes={"orders": ["1842"]}),
)
PICKER_HEADER = "Tidegate-Demo-Principal"


class Person(NamedTuple):
    """A command carries `token` if intake checks tokens, and `claim` if it believes claims."""

    identity: Identity
    claim: Principal | None = None
    token: str | None = None


class Door(Protocol):
    @property
    def description(self) -> dict[str, Any]:
        """What the page needs to know in order to sign someone in."""

    async def admit(self, headers: Mapping[str, str]) -> Person: ...


class Picker:
    """The demo's door: a person is whichever of the listed principals they choose."""

    def __init__(self, settings: Settings, principals: Sequence[Principal]) -> None:
        if settings.identity.mode != "trusted":
            raise InputError(
                "The demo's principals have no tokens, so identity.mode: jwt bars them."
            )
        if not principals:
            raise InputError("The demo console needs at least one principal.")
        self._principals = {principal.id: principal for principal in principals}

    @property
    def description(self) -> dict[str, Any]:
        listed = [{"id": p.id, "roles": p.roles} for p in self._principals.values()]
        return {"sign_in": "picker", "principals": listed}

    async def admit(self, headers: Mapping[str, str]) -> Person:
        claim = self._principals.get(unquote(headers.get(PICKER_HEADER, "")))
        if claim is None:
            raise RefusedError(401, "no_principal", "Choose one of the demo's principals.")
        return Person(Identity(**claim.model_dump()), claim)


class Tokens:
    """A token from the sign-in form, or from a reverse proxy, verified as intake verifies it."""

    def __init__(self, settings: Settings) -> None:
        identity = settings.identity
        if not (identity.jwks_url and identity.issuer and identity.audience):
            raise InputError(
                "The console needs a verified identity: set identity.jwks_url, identity.issuer "
                "and identity.audience. To try it with made-up principals, pass --demo."
            )
        self._verifier = Verifier(identity.model_copy(update={"mode": "jwt"}), settings.base_dir)
        self._pass_on = identity.mode == "jwt"
        self._header = settings.console.token_header

    @property
    def description(self) -> dict[str, Any]:
        return {"sign_in": "proxy" if self._header else "form"}

    async def admit(self, headers: Mapping[str, str]) -> Person:
        scheme, _, rest = headers.get(self._header or "Authorization", "").strip().partition(" ")
        token = rest.strip() if scheme.lower() == "bearer" else scheme
        if not token:
            raise RefusedError(401, "no_token", "The request carries no token.")
        try:
            who = await asyncio.to_thread(self._verifier.verify, token, datetime.now(UTC))
        except UnavailableError:
            message = "The identity provider's keys cannot be fetched."
            raise RefusedError(503, "keys_unavailable", message) from None
        if isinstance(who, Reason):
            raise RefusedError(401, who.code, who.message)
        if self._pass_on:
            return Person(who, token=token)
        return Person(who, claim=Principal(**who.model_dump(exclude={"delegate"})))
