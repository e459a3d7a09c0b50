"""Writes the schemas again from the events and topics: `python -m tests.events.keep_schemas`.

It writes the newest version's folder, and the users' copies in `schemas/`. To release a version,
add its digest to `RELEASED`. The next change to an event then needs `NEWEST` raised by one.
"""

import hashlib
import sys
from pathlib import Path

from typer.testing import CliRunner

from tidegate.cli.schemas import app
from tidegate.events.versions import KEPT_SCHEMAS, NEWEST

FOR_USERS = Path(__file__).parents[2] / "schemas"
# The `digest` of each version that a release has written. No line here may change.
RELEASED = {
    1: "e53a6eff54b976bdc269e329dd48a37639012a03e969664cbbf2ba8d995d92a5",
    2: "8ed74b9e977eef182051e78314e2ad9cfa5de1d010ec253e4d6ac1606f397595",
}


def schema_files(folder):
    return {path.name: path.read_text(encoding="utf-8") for path in sorted(folder.glob("*.avsc"))}


def digest(version):
    files = schema_files(KEPT_SCHEMAS / str(version))
    return hashlib.sha256("".join(name + text for name, text in files.items()).encode()).hexdigest()


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


if __name__ == "__main__":
    if NEWEST in RELEASED:
        sys.exit(f"Version {NEWEST} is released. Raise NEWEST in events/versions.py first.")
    run("write", KEPT_SCHEMAS / str(NEWEST))
    run("write", FOR_USERS)
    (FOR_USERS / "asyncapi.yaml").write_text(run("asyncapi"), encoding="utf-8")
    print(f"Wrote version {NEWEST}. Its digest is {digest(NEWEST)}.")
