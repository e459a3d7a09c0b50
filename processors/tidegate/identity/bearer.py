"""`jwt` mode: the token in a record's `authorization` header says who sent it."""

from collections.abc import Iterable

from tidegate.core.stage import Received
from tidegate.events.base import Identity, Principal, Reason
from tidegate.identity.tokens import Verifier
from tidegate.settings.identity import Delegate

_NO_TOKEN = Reason(code="no_principal", message="The record has no authorization header.")


def _overreach(message: str) -> Reason:
    return Reason(code="delegation_refused", message=message)


class Delegates:
    def __init__(self, delegates: Iterable[Delegate]) -> None:
        self._listed = {(delegate.tenant, delegate.id): delegate for delegate in delegates}

    def resolve(self, holder: Identity, claim: Principal) -> Identity | Reason:
        """Who asks, when a token's holder names a principal."""
        tenant = claim.tenant or holder.tenant
        if (tenant, claim.id) == (holder.tenant, holder.id):
            return holder
        # To ignore the claim would lend a program's own rights to whoever it meant to speak for.
        delegate = self._listed.get((holder.tenant, holder.id))
        if delegate is None:
            return _overreach("The token is not the named principal's, nor a listed delegate's.")
        if tenant != holder.tenant and tenant not in delegate.tenants:
            return _overreach("The delegate may not speak for people of that tenant.")
        if not set(claim.roles) <= set(delegate.roles):
            return _overreach("The delegate may not speak for people with those roles.")
        if not claim.id.strip():
            return Reason(code="no_principal", message="The record names no principal.")
        return Identity(**dict(claim) | {"tenant": tenant, "delegate": holder.id})


class BearerAuthenticator:
    def __init__(self, verifier: Verifier, delegates: Iterable[Delegate]) -> None:
        self._verifier = verifier
        self._delegates = Delegates(delegates)

    def __call__(self, claim: Principal | None, received: Received) -> Identity | Reason:
        token = _token(received)
        if not token:
            return _NO_TOKEN
        # The broker's clock: a backlog or a replay then gets the answer that it would have had.
        holder = self._verifier.verify(token, received.source.at)
        if isinstance(holder, Reason) or claim is None:
            return holder
        return self._delegates.resolve(holder, claim)


def _token(received: Received) -> str:
    for name, value in received.headers.items():
        if value and name.lower() == "authorization":
            scheme, _, rest = value.decode("latin-1").strip().partition(" ")
            return rest.strip() if scheme.lower() == "bearer" else scheme
    return ""
