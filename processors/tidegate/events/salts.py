"""What keeps a reader of the audit log from confirming a guess at a request's content.

Intake draws a random salt for each request and command. It travels and is stored only beside the
content, so it goes when the content does. Audit holds digests that were made with it, and never it.

Work that release 0.1.0 admitted has no salt. Its digests and keys stay as that release made them.
"""

import secrets

from tidegate.events.keys import digest


def new_salt() -> str:
    return secrets.token_hex(16)


def call_salt(salt: str | None, dedup_key: str) -> str | None:
    """For one call's arguments. Auditors read it on `outbox`, so it must open nothing else."""
    return salt and digest("call salt", salt, dedup_key)[:32]


def audit_key(salt_of_call: str | None, dedup_key: str) -> str:
    """A call's name in audit and in spans. Its dedup key is an unsalted hash of its arguments."""
    return digest("audit key", salt_of_call, dedup_key) if salt_of_call else dedup_key


def audit_key_in(salt: str | None, dedup_key: str) -> str:
    """The same, from the salt of the call's request."""
    return audit_key(call_salt(salt, dedup_key), dedup_key)


def salt_id(salt: str | None) -> str | None:
    """It tells apart two requests that had the same id, one after the other."""
    return salt and digest("salt id", salt)[:16]
