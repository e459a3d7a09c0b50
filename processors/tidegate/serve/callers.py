"""Who is calling. The server keeps no session: each HTTP request proves it again."""

import asyncio
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple, Protocol
from urllib.parse import unquote

from pydantic import ValidationError

from tidegate.core.stage import UnavailableError
from tidegate.errors import InputError
from tidegate.events import Identity, Principal, Reason
from tidegate.identity import Delegates, Verifier
from tidegate.serve.problems import Problem
from tidegate.settings import Settings

DEMO_PRINCIPALS = (
    Principal(id="sup-1", roles=["supervisor"]),
    Principal(id="agent-4", roles=["support"]),
    Principal(id="cust-17", roles=["customer"], attributes={"orders": ["1842"]}),
)
PICKER_HEADER = "Tidegate-Demo-Principal"
PRINCIPAL_HEADER = "Tidegate-Principal"


class Caller(NamedTuple):
    """`claim` and `token` are what a record must carry for intake to establish `identity`."""

    identity: Identity
    claim: Principal | None = None
    token: str | None = None

    def speaking_for(self, person: Principal | None, delegates: Delegates) -> "Caller":
        """The caller that a record naming `person` comes from. Intake applies the same rule."""
        if person is None:
            return self
        who = delegates.resolve(self.identity, person)
        if isinstance(who, Reason):
            raise Problem(403, who.code, who.message)
        if who is self.identity:
            return self
        if self.identity.delegate:
            raise Problem(403, "delegation_refused", "The call names two different people.")
        return Caller(who, person if self.token else _claim(who), self.token)


def _claim(who: Identity) -> Principal:
    return Principal(**who.model_dump(exclude={"delegate"}))


def named_person(headers: Mapping[str, str]) -> Principal | None:
    """The person for whom a delegate speaks, in a call that has no body to name them in."""
    if (text := headers.get(PRINCIPAL_HEADER)) is None:
        return None
    try:
        # A header's bytes arrive as Latin-1, and JSON is UTF-8.
        return Principal.model_validate_json(text.encode("latin-1"))
    except ValidationError:
        example = '{"id": "ann", "roles": ["support"]}'
        raise InputError(f"{PRINCIPAL_HEADER} must be a principal, such as {example}.") from None


def _bearer(value: str) -> str:
    scheme, _, rest = value.strip().partition(" ")
    return rest.strip() if scheme.lower() == "bearer" else scheme


class Door(Protocol):
    @property
    def description(self) -> dict[str, Any]:
        """What the console's page needs to know in order to sign someone in."""

    async def admit(self, headers: Mapping[str, str]) -> Caller: ...


class Picker:
    """The demo's door: a caller is whichever listed principal they name, as a token or not."""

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

    async def admit(self, headers: Mapping[str, str]) -> Caller:
        name = headers.get(PICKER_HEADER) or _bearer(headers.get("Authorization", ""))
        claim = self._principals.get(unquote(name))
        if claim is None:
            raise Problem(401, "no_principal", "Choose one of the demo's principals.")
        return Caller(Identity(**claim.model_dump()), claim)


class Tokens:
    """A bearer token, or one from a reverse proxy, verified as intake verifies it.

    Where a proxy signs people in, only a server that is `for_programs` too takes a bearer token.
    """

    def __init__(self, settings: Settings, *, for_programs: bool = True) -> None:
        identity = settings.identity
        if not (identity.jwks_url and identity.issuer and identity.audience):
            raise InputError(
                "The server needs a verified identity: set identity.jwks_url, identity.issuer "
                "and identity.audience. To try it with made-up principals, run "
                "`tidegate demo --stay` or `tidegate console --demo`."
            )
        self._verifier = Verifier(identity.model_copy(update={"mode": "jwt"}), settings.base_dir)
        self._pass_on = identity.mode == "jwt"
        self._header = settings.console.token_header
        self._headers = [self._header] if self._header else []
        if for_programs or not self._header:
            self._headers.append("Authorization")

    @property
    def description(self) -> dict[str, Any]:
        return {"sign_in": "proxy" if self._header else "form"}

    async def admit(self, headers: Mapping[str, str]) -> Caller:
        given = next(filter(None, map(headers.get, self._headers)), "")
        return await self.holder(_bearer(given))

    async def holder(self, token: str) -> Caller:
        if not token:
            raise Problem(401, "no_token", "The request carries no token.")
        try:
            who = await asyncio.to_thread(self._verifier.verify, token, datetime.now(UTC))
        except UnavailableError:
            message = "The identity provider's keys cannot be fetched."
            raise Problem(503, "keys_unavailable", message) from None
        if isinstance(who, Reason):
            raise Problem(401, who.code, who.message)
        return Caller(who, token=token) if self._pass_on else Caller(who, _claim(who))
