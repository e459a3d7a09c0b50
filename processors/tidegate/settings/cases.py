"""Reading the test cases and claims in a desk's policy folder."""

from collections.abc import Iterator
from typing import NamedTuple

from pydantic import ValidationError

from tidegate.core.policy import Policy
from tidegate.core.policy.cases import Case, Cases
from tidegate.core.policy.claims import Claim, probe
from tidegate.errors import InputError
from tidegate.settings.document import Document
from tidegate.settings.model import Settings


class CaseFile(NamedTuple):
    """Each case and claim comes after its file and line."""

    name: str
    cases: list[tuple[str, Case]]
    claims: list[tuple[str, Claim]]


def load_cases(settings: Settings, policy: Policy) -> Iterator[CaseFile]:
    """A claim that names what the desk lacks raises `InputError`, as a rule does."""
    directory = settings.base_dir / settings.policy.directory
    for path in sorted([*directory.glob("[!.]*.yaml"), *directory.glob("[!.]*.yml")]):
        document = Document(path)
        try:
            content = Cases.model_validate(document.values)
        except ValidationError as error:
            problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
            place = tuple(map(str, problem["loc"]))
            parts = (document.where(place), ".".join(place), problem["msg"])
            raise InputError(": ".join(filter(None, parts))) from None
        cases = [(document.where(("cases", str(n))), c) for n, c in enumerate(content.cases)]
        claims = [(document.where(("claims", str(n))), c) for n, c in enumerate(content.claims)]
        for where, claim in claims:
            try:
                probe(policy, claim)
            except ValueError as error:
                raise InputError(f"{where}: {claim.name}: {error}") from None
        yield CaseFile(path.name, cases, claims)
