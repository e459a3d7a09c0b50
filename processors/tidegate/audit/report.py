"""What a verification found, and what it had no means to check."""

from collections import Counter
from dataclasses import dataclass, field

from pydantic import AwareDatetime

from tidegate.audit.evidence import Finding
from tidegate.audit.log import Located
from tidegate.events.base import Event

LISTED_FINDINGS = 1000
UNCHECKED = {
    "chain_start": "chains start after their first record",
    "saved_head": "saved heads lie outside these records",
    "effect_allow": "effects are older than the first record of their gateway task",
    "dispatch_allow": "dispatches may have an ALLOW outside these records",
    "settlement_outcome": "settlements may have an outcome outside these records",
    "approval_ask": "approvals may have an ASK outside these records",
    "approval_router": "approvals have no confirmation from the router in these records",
    "allow_effect": "ALLOWs have an effect that is past the outbox's retention, or came after it "
    "was read",
}


class Head(Event):
    """The last record of a chain."""

    stage: str
    task: int
    sequence: int
    hash: str
    at: AwareDatetime | None = None


@dataclass(slots=True)
class Report:
    """`faults` counts every finding by code, and `findings` lists the first of them."""

    checked: Counter[str] = field(default_factory=Counter)
    unchecked: Counter[str] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)
    findings: list[Finding] = field(default_factory=list)
    heads: list[Head] = field(default_factory=list)
    chains_intact: bool = False

    def add(self, finding: Finding) -> None:
        self.faults[finding.code] += 1
        # A flood of one fault must not hide the first of another.
        if len(self.findings) < LISTED_FINDINGS or self.faults[finding.code] == 1:
            self.findings.append(finding)

    def flag(self, code: str, about: Located, message: str) -> None:
        request_id = about.entry.request_id
        self.add(Finding(code=code, where=about.where, message=message, request_id=request_id))
