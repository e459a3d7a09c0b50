"""`tidegate check`: find what is wrong with a desk before it is deployed."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from importlib.util import find_spec
from typing import Annotated, Literal, NamedTuple

import orjson
import typer

from tidegate.adapters.importing import drift
from tidegate.cli.check_examples import check_examples
from tidegate.cli.options import AsJson, Config
from tidegate.core.features import desk_problem
from tidegate.core.policy import Policy
from tidegate.core.policy.bounds import unbounded_amounts
from tidegate.core.policy.cases import mismatch
from tidegate.decisions import gives_probabilities
from tidegate.errors import MissingExtraError, TidegateError
from tidegate.events.versions import NEWEST
from tidegate.kafka.check import problems
from tidegate.kafka.cluster import Cluster
from tidegate.kafka.deployment import version_of
from tidegate.kafka.policies import Register
from tidegate.kafka.registry import build_codec
from tidegate.kafka.trust import who_is_trusted
from tidegate.models import prices_of
from tidegate.runtime.stranded import stranded_calls
from tidegate.settings import Settings, load_policy, load_settings
from tidegate.settings.cases import load_cases

app = typer.Typer(add_completion=False)


class Finding(NamedTuple):
    level: Literal["ok", "warning", "failed"]
    area: Literal[
        "settings",
        "policy",
        "cases",
        "claims",
        "models",
        "tools",
        "notify",
        "cluster",
        "identity",
        "version",
        "waiting",
    ]
    message: str


@app.command()
def check(
    config: Config = None,
    offline: Annotated[
        bool, typer.Option("--offline", help="Leave out the cluster and MCP servers.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Validate settings, policy and policy test cases, and the cluster if one is set."""
    failed = False
    for finding in _findings(load_settings(config), offline):
        failed |= finding.level == "failed"
        text = f"{finding.level:<8} {finding.area:<9} {finding.message}"
        typer.echo(orjson.dumps(finding._asdict()) if as_json else text)
    raise typer.Exit(int(failed))


def _findings(settings: Settings, offline: bool) -> Iterator[Finding]:
    policy = load_policy(settings)
    tools = "1 tool" if len(settings.tools) == 1 else f"{len(settings.tools)} tools"
    yield Finding("ok", "settings", f"{tools}, in {settings.base_dir}")
    yield Finding("ok", "policy", f"version {policy.version}, hash {policy.hash}")
    for tool, argument in unbounded_amounts(policy):
        message = (
            f"No rule or limit bounds {argument} of {tool}, so whoever may call it can ask for any "
            "amount. Write a rule on it, on a fact made from it, or on a limit that sums it."
        )
        yield Finding("warning", "policy", message)
    yield from _cases(settings, policy)
    if settings.has_models:
        yield from _models(settings)
    if not offline:
        for level, message in drift.findings(settings.tools, settings.base_dir):
            yield Finding(level, "tools", message)
    elif any(tool.adapter.kind == "mcp" for tool in settings.tools.values()):
        yield Finding("warning", "tools", "MCP servers were not asked: --offline was given.")
    if settings.notify:
        from tidegate.notify.checking import findings

        for level, message in findings(settings, offline=offline):
            yield Finding(level, "notify", message)
    if offline or "bootstrap_servers" not in settings.model_fields_set:
        why = "--offline was given" if offline else "bootstrap_servers is not set"
        yield Finding("warning", "cluster", f"Not checked: {why}.")
        return
    found = problems(settings)
    yield from (Finding("failed", "cluster", problem) for problem in found)
    if settings.identity.mode == "trusted":
        with suppress(TidegateError):  # A cluster that cannot be reached has been reported.
            for warning in who_is_trusted(Cluster(settings)):
                yield Finding("warning", "identity", warning)
    if not found:
        yield _version(settings, policy)
        yield from _rollout(settings, policy)
        yield Finding("ok", "cluster", settings.bootstrap_servers)


def _rollout(settings: Settings, policy: Policy) -> Iterator[Finding]:
    """What the deployment would make of this desk."""
    cluster = Cluster(settings)
    try:
        history = Register(cluster, build_codec(settings), "status").read()
        if policy.version < history.newest:
            message = f"Version {history.newest} is in force, so workers would wait for that one."
            yield Finding("failed", "policy", message)
        elif problem := history.problem(policy):
            yield Finding("failed", "policy", f"Workers would refuse it: {problem}")
        calls = [Finding("failed", "waiting", each) for each in stranded_calls(cluster, policy)]
        yield from calls or [Finding("ok", "waiting", "This desk fails no call that waits.")]
    except TidegateError as error:
        yield Finding("warning", "waiting", f"Not checked. It needs the role `status`. {error}")


def _version(settings: Settings, policy: Policy) -> Finding:
    try:
        version = version_of(Cluster(settings))
    except TidegateError as error:
        return Finding("failed", "version", str(error))
    if problem := desk_problem(settings, policy, version):
        return Finding("failed", "version", problem)
    later = f" `tidegate topics upgrade` moves it to {NEWEST}." if version < NEWEST else ""
    return Finding(
        "ok", "version", f"The deployment writes version {version} of the events.{later}"
    )


def _cases(settings: Settings, policy: Policy) -> Iterator[Finding]:
    files = list(load_cases(settings, policy))
    if not any(file.cases for file in files):
        directory = settings.base_dir / settings.policy.directory
        yield Finding("warning", "cases", f"{directory} has no .yaml file of test cases.")
    for name, cases, claims in files:
        wrong = [
            Finding("failed", "cases", f"{where}: {case.name}: {how}")
            for where, case in cases
            if (how := mismatch(policy, case, datetime.now(UTC)))
        ]
        if cases:
            yield from wrong or [Finding("ok", "cases", f"{len(cases)} pass in {name}")]
        if claims:
            message = f"{len(claims)} well formed in {name}. `tidegate policy prove` proves them."
            yield Finding("ok", "claims", message)


def _models(settings: Settings) -> Iterator[Finding]:
    if not settings.has_models:
        yield Finding("ok", "models", "The desk has no models, so text goes to review.")
        return
    yield from (Finding(level, "models", message) for level, message in check_examples(settings))
    if not gives_probabilities(settings.decision, "route", settings.base_dir):
        message = "The routing provider gives no probabilities, so all text will go to review."
        yield Finding("warning", "models", message)
    draft = settings.draft
    if draft.embedded and not find_spec("xllamacpp"):
        yield Finding("warning", "models", str(MissingExtraError("The draft stage's chat model")))
    if not draft.embedded and not prices_of(settings).find(
        draft.provider_name, "chat", draft.model
    ):
        message = (
            f"{draft.model} has no price, so its cost is unknown and limits.cost_usd cannot bound "
            "it. Add one under draft.prices."
        )
        yield Finding("warning", "models", message)
