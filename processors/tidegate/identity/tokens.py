"""From a signed token to an identity. No message here repeats any part of a token."""

from datetime import datetime
from pathlib import Path
from typing import Any

import jwt
from jwt.types import Options

from tidegate.errors import InputError
from tidegate.events.base import Identity, Reason
from tidegate.identity.endpoint import Endpoint, tls_context
from tidegate.identity.jwks import KeySet
from tidegate.settings.identity import Claims, IdentitySettings

TOKEN_BYTES = 32_768
_NAME_CHARACTERS = 256
_LATEST_TIME = 2**53
# PyJWT would hold the times against this machine's clock, insist on `aud`, and refuse a `sub` or a
# `jti` that is a number.
_CHECKED_HERE: Options = {
    "verify_exp": False,
    "verify_nbf": False,
    "verify_iat": False,
    "verify_aud": False,
    "verify_sub": False,
    "verify_jti": False,
}


def _invalid(why: str) -> Reason:
    return Reason(code="invalid_token", message=f"The token {why}.")


class Verifier:
    def __init__(self, settings: IdentitySettings, base_dir: Path = Path()) -> None:
        if settings.mode != "jwt" or settings.jwks_url is None:
            raise InputError("Verifying tokens needs identity.mode: jwt.")
        self._settings = settings
        tls = tls_context("identity", base_dir, settings.ca_file)
        self._keys = KeySet(Endpoint("JWKS", settings.jwks_url, tls), settings.refresh)

    def verify(self, token: str, at: datetime) -> Identity | Reason:
        """Who held `token` at the time `at`, or why nobody did.

        It blocks while it fetches keys, and raises `UnavailableError` if it cannot have them.
        """
        if len(token) > TOKEN_BYTES or not token.isascii():
            return _invalid("is too long, or is not a JWT")
        claims = self._signed_claims(token, at)
        if isinstance(claims, Reason):
            return claims
        refusal = self._misdirected(claims) or self._untimely(claims, at)
        return refusal or _identity(claims, self._settings.claims)

    def _signed_claims(self, token: str, at: datetime) -> dict[str, Any] | Reason:
        try:
            header = jwt.get_unverified_header(token)
        except (jwt.PyJWTError, RecursionError, TypeError, ValueError):
            return _invalid("is not a JWT")
        algorithm = header.get("alg")
        if algorithm not in self._settings.algorithms:
            return _invalid("uses an algorithm that identity.algorithms does not list")
        for key in self._keys.find(header.get("kid"), at):
            if key.algorithm not in (None, algorithm):
                continue
            try:
                issuer = self._settings.issuer
                return jwt.decode(token, key.public, [algorithm], _CHECKED_HERE, issuer=issuer)
            except (jwt.InvalidSignatureError, jwt.InvalidKeyError, TypeError):
                continue  # PyJWT raises TypeError for a key of another family.
            except jwt.InvalidIssuerError:
                return _invalid("is from another issuer")
            except jwt.MissingRequiredClaimError as error:
                return _invalid(f"has no {error.claim} claim")
            except (jwt.PyJWTError, RecursionError, ValueError):
                return _invalid("is malformed")
        return _invalid("is not signed by a key of the issuer")

    def _misdirected(self, claims: dict[str, Any]) -> Reason | None:
        """Cognito's access tokens name their client, and no audience. An `aud` always decides."""
        named = claims.get("aud")
        if named is None:
            named = claims.get("client_id")
        if not named:
            return _invalid("has no aud claim")
        ours = self._settings.audiences
        is_ours = any(each in ours for each in (named if isinstance(named, list) else [named]))
        return None if is_ours else _invalid("is for another audience")

    def _untimely(self, claims: dict[str, Any], at: datetime) -> Reason | None:
        expiry, start = claims.get("exp"), claims.get("nbf", 0)
        if not (_is_time(expiry) and _is_time(start)):
            return _invalid("needs a time in exp, and in nbf if it has one")
        moment, leeway = at.timestamp(), self._settings.leeway.total_seconds()
        if moment - leeway >= claims["exp"]:
            return Reason(code="token_expired", message="The token had expired when it was sent.")
        return _invalid("was not yet valid when it was sent") if moment + leeway < start else None


def _is_time(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < _LATEST_TIME


def _claim(claims: Any, path: str) -> Any:
    """At each level the longest name comes first, because URLs and client ids have dots in them."""
    if not isinstance(claims, dict):
        return None
    if path in claims:
        return claims[path]
    dots = [place for place, character in enumerate(path) if character == "."]
    found = (_claim(claims.get(path[:dot]), path[dot + 1 :]) for dot in reversed(dots))
    return next((value for value in found if value is not None), None)


def _name(value: Any) -> str | None:
    text = str(value) if type(value) is int else value
    fits = isinstance(text, str) and text.strip() and len(text) <= _NAME_CHARACTERS
    return text if fits else None


def _identity(claims: dict[str, Any], names: Claims) -> Identity | Reason:
    principal_id = _name(_claim(claims, names.id))
    if principal_id is None:
        return _invalid(f"has no usable {names.id} claim")
    tenant = _name(_claim(claims, names.tenant)) if names.tenant else None
    if names.tenant and tenant is None:
        return _invalid(f"has no usable {names.tenant} claim")
    roles = _claim(claims, names.roles) or []
    attributes = {name: _claim(claims, path) for name, path in names.attributes.items()}
    try:
        identity = Identity(
            id=principal_id,
            tenant=tenant,
            roles=roles.split() if isinstance(roles, str) else roles,
            attributes={name: value for name, value in attributes.items() if value is not None},
        )
        # PyJWT's parser lets through half a surrogate pair, which cannot be written out again.
        identity.model_dump_json()
    except ValueError:
        return _invalid("has roles that are not strings, or claims that are not sound JSON")
    return identity
