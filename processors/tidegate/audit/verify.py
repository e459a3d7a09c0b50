"""Every check of the log. docs/guides/24-audit.md says what each can and cannot catch."""

from collections.abc import Iterable

from tidegate.audit.chains import check_chains
from tidegate.audit.log import Log
from tidegate.audit.releases import check_effects, check_keys, check_repeats
from tidegate.audit.report import Head, Report
from tidegate.audit.verdicts import check_policies, check_verdicts

__all__ = ["verify"]


def verify(log: Log, saved_heads: Iterable[Head] = ()) -> Report:
    report = Report()
    for finding in log.unread():
        report.add(finding)
    check_chains(log, saved_heads, report)
    check_policies(log, report)
    check_verdicts(log, report)
    check_effects(log, report)
    check_keys(log, report)
    check_repeats(log, report)
    return report
