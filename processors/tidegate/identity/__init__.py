"""Who sent a record. A principal in a payload is only a claim."""

from tidegate.core.intake import Authenticate, trust_claim
from tidegate.identity.bearer import BearerAuthenticator, Delegates
from tidegate.identity.tokens import Verifier
from tidegate.settings import Settings

__all__ = ["Delegates", "Verifier", "build_authenticator", "build_verifier"]


def build_verifier(settings: Settings) -> Verifier:
    """For `identity.mode: jwt`. The keys are fetched when the first token needs them."""
    return Verifier(settings.identity, settings.base_dir)


def build_authenticator(settings: Settings) -> Authenticate:
    """What `Intake` takes as `authenticate`."""
    if settings.identity.mode == "trusted":
        return trust_claim
    return BearerAuthenticator(build_verifier(settings), settings.identity.delegates)
