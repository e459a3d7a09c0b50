"""`tidegate policy`: what can never happen, and what an edit lets through."""

import textwrap
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tidegate.audit import printable
from tidegate.cli.options import AsJson, Config
from tidegate.cli.terminal import print_json
from tidegate.settings import load_policy, load_settings
from tidegate.settings.cases import load_cases

# The solver is an extra, so each command imports it, and --help works without it.
if TYPE_CHECKING:
    from tidegate.proving.examples import Finding

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    help="Prove a policy's claims, or compare two policies.",
)

Timeout = Annotated[
    float, typer.Option(min=0.001, max=3600, help="Seconds that the solver gets for each question.")
]
_FREE_VALUES = "Facts and totals were taken as free values, whatever the desk computes them from."


@app.command()
def prove(config: Config = None, timeout: Timeout = 10, as_json: AsJson = False) -> None:
    """Check each claim for every possible call, and name rules that do nothing.

    Exits 1 if a claim fails or the solver cannot tell, and 2 if no call can meet a claim's `when`.
    """
    from tidegate.proving import claims, examples, idle

    settings = load_settings(config)
    policy = load_policy(settings)
    stated = [claim for file in load_cases(settings, policy) for claim in file.claims]

    def findings() -> Iterable["Finding"]:
        for where, claim in stated:
            finding = claims.prove(policy, claim, timeout)
            place = "" if finding.level == "proved" else f" ({where})"
            yield finding._replace(subject=claim.name + place)
        if not stated:
            yield examples.Finding("warning", "claims", "No .yaml file of the policy has any.")
        yield from idle.idle_rules(policy, timeout)

    levels = _report(findings(), as_json)
    if not as_json:
        typer.echo(f"\nClaims proved: {levels.count('proved')} of {len(stated)}. {_FREE_VALUES}")
    raise typer.Exit(2 if "error" in levels else int(levels.count("proved") < len(stated)))


@app.command()
def diff(
    old: Annotated[Path, typer.Argument(help="The desk as it is: its folder or tidegate.yaml.")],
    new: Annotated[Path, typer.Argument(help="The desk with the edit.")],
    timeout: Timeout = 10,
    as_json: AsJson = False,
) -> None:
    """Show where NEW is looser or stricter than OLD.

    Exits 1 if it is looser for any call, may be looser, or the solver cannot tell.
    """
    from tidegate.proving.changes import Version, changes
    from tidegate.proving.diff import differences
    from tidegate.proving.examples import Finding

    before, after = (Version(desk, load_policy(desk)) for desk in map(load_settings, (old, new)))
    found = chain(
        differences(before.policy, after.policy, timeout), changes(before, after, timeout)
    )
    folders = {(d.base_dir / d.policy.directory).resolve() for d in (before.desk, after.desk)}
    if len(folders) == 1:
        message = f"Both desks read their rules from {folders.pop()}, so no edit of a rule shows."
        found = chain(found, [Finding("warning", "policy.directory", message)])
    levels = set(_report(found, as_json))
    if "looser" in levels:
        summary, code = "NEW is looser than OLD.", 1
    elif levels & {"may be looser", "cannot tell"}:
        summary, code = "NEW may be looser than OLD.", 1
    elif levels - {"warning"}:
        summary, code = "NEW differs from OLD, and is looser for no call.", 0
    else:
        summary, code = "NEW and OLD judge every call alike.", 0
    if not as_json:
        typer.echo(f"\n{summary} {_FREE_VALUES}".lstrip("" if levels else "\n"))
    raise typer.Exit(code)


def _report(findings: Iterable["Finding"], as_json: bool) -> list[str]:
    """Print each finding as it comes, and give their levels."""
    from tidegate.proving.examples import as_yaml

    levels: list[str] = []
    for finding in findings:
        levels.append(finding.level)
        if as_json:
            print_json(finding._asdict())
            continue
        text = ": ".join(filter(None, (finding.subject, finding.message)))
        typer.echo(f"{finding.level:<13} {printable(text)}")
        if finding.case:
            typer.echo(textwrap.indent(as_yaml(finding.case), "  "))
    return levels
