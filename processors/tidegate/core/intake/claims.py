"""From the principal that a payload claims to an identity."""

from collections.abc import Callable

from tidegate.core.stage import Received
from tidegate.events.base import Identity, Principal, Reason

# Gives the sender's identity, or the reason that there is none. May raise `UnavailableError`.
Authenticate = Callable[[Principal | None, Received], Identity | Reason]

_NO_PRINCIPAL = Reason(code="no_principal", message="The record names no principal.")


def trust_claim(claim: Principal | None, received: Received) -> Identity | Reason:
    """Believe the payload. Sound only where ACLs let none but an authenticating edge write."""
    if claim is None or not claim.id.strip():
        return _NO_PRINCIPAL
    return Identity(
        id=claim.id, tenant=claim.tenant or None, roles=claim.roles, attributes=claim.attributes
    )
