"""`tidegate eval`: run a labelled set through each system, and say what routing saved."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import rich.progress
import typer
from rich.console import Console
from rich.table import Table

from tidegate.audit import printable
from tidegate.cli.options import AsJson, Config
from tidegate.cli.terminal import print_json
from tidegate.errors import InputError
from tidegate.evaluation import wording
from tidegate.evaluation.dataset import EVERY_SPLIT, load_dataset
from tidegate.evaluation.experiment import REPORT, RESULTS, Progress, evaluate
from tidegate.evaluation.plan import Plan
from tidegate.evaluation.results import Results
from tidegate.evaluation.scoring import aliases
from tidegate.evaluation.systems import candidates
from tidegate.local.chat_server import ChatServer
from tidegate.settings import load_policy, load_settings

app = typer.Typer(add_completion=False)

_INTERRUPTED = 130


@app.command()
def run(
    file: Annotated[
        Path | None, typer.Argument(help="A file of labelled rows. Default: evaluation.data.")
    ] = None,
    config: Config = None,
    out: Annotated[Path, typer.Option(help="The folder to write to.")] = Path("eval-results"),
    split: Annotated[str, typer.Option(help="Only the rows of this split.")] = EVERY_SPLIT,
    system: Annotated[
        list[str] | None, typer.Option(help="Run only this system. Repeat it for several.")
    ] = None,
    repeats: Annotated[int, typer.Option(min=1, max=100, help="Runs of each row.")] = 2,
    chat_model: Annotated[str | None, typer.Option(help="In place of draft.model.")] = None,
    max_tokens: Annotated[int | None, typer.Option(help="In place of draft.max_tokens.")] = None,
    review_usd: Annotated[float | None, typer.Option(help="The price of one review.")] = None,
    price_as: Annotated[
        str | None, typer.Option(help="PROVIDER/MODEL, whose rates a local chat model takes.")
    ] = None,
    bound: Annotated[
        list[str] | None, typer.Option(help="Exit 1 past this, such as max_wrong=0.05.")
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Hold bounds against each interval's worse end.")
    ] = False,
    concurrency: Annotated[int, typer.Option(min=1, max=256, help="Rows in flight.")] = 1,
    chat_cache: Annotated[bool, typer.Option(help="Make an identical chat call once.")] = True,
    text: Annotated[
        bool, typer.Option(help="Quote the text of misrouted rows in the report.")
    ] = False,
    fresh: Annotated[bool, typer.Option("--fresh", help="Discard an unfinished run.")] = False,
    as_json: AsJson = False,
) -> None:
    """Measure routing, cost and authorization on a labelled set. No tool is called."""
    sections = _given(
        draft=_given(model=chat_model, max_tokens=max_tokens) or None,
        evaluation=_given(
            review_usd=review_usd,
            price_as=price_as,
            strict=strict or None,
            bounds=dict(map(_bound, bound or ())) or None,
        )
        or None,
    )
    settings = load_settings(config, **sections)
    section = settings.evaluation
    if file is None:
        if section.data is None:
            raise InputError("Name a labelled file, or set evaluation.data.")
        file = settings.base_dir / section.data.expanduser()
    if section.bounds.min_agreement is not None and repeats < 2:
        raise InputError("min_agreement needs --repeats of 2 or more.")
    dataset = load_dataset(file, settings, section.principal, split)
    systems = candidates(settings, system or ())
    plan = Plan(settings, load_policy(settings), dataset, systems, repeats, concurrency, chat_cache)
    warned = aliases(plan)
    _warn(warned)
    try:
        with ExitStack() as servers, _progress(plan.size) as progress:

            @cache
            def serve(repository: str) -> str:
                return servers.enter_context(ChatServer(repository)).base_url

            results = evaluate(plan, out, serve, progress=progress, fresh=fresh, show_text=text)
    except KeyboardInterrupt:
        typer.echo("Interrupted. Run the same command, without --fresh, to go on.", err=True)
        raise typer.Exit(_INTERRUPTED) from None
    _warn([each for each in results.warnings if each not in warned])
    if as_json:
        print_json(results.model_dump(mode="json", exclude={"trials"}))
    else:
        _summarize(results, out)
    raise typer.Exit(0 if results.passed else 1)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _bound(written: str) -> tuple[str, float]:
    name, _, limit = written.partition("=")
    try:
        return name.strip().replace("-", "_"), float(limit)
    except ValueError:
        raise InputError(f"Write a bound as max_wrong=0.05, not as {written!r}.") from None


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        typer.echo(f"warning: {printable(warning)}", err=True)


@contextmanager
def _progress(total: int) -> Iterator[Progress]:
    """A bar on a terminal, and a line for each tenth in a log."""
    console = Console(stderr=True)
    columns = (*rich.progress.Progress.get_default_columns(), rich.progress.MofNCompleteColumn())
    bar = rich.progress.Progress(*columns, console=console, disable=not console.is_terminal)
    task, tenths = bar.add_task("Evaluating", total=total), set[int]()

    def show(done: int) -> None:
        if not tenths:
            if done:
                typer.echo(f"Resuming after {done:,} trials.", err=True)
            # Not sooner: a model's first download has a bar of its own.
            bar.start()
        if bar.disable and 10 * done // total not in tenths:
            typer.echo(f"{done:,} of {total:,} trials", err=True)
        tenths.add(10 * done // total)
        bar.update(task, completed=done)

    typer.echo("Loading models.", err=True)
    try:
        yield show
    finally:
        if tenths and not bar.disable:
            bar.stop()


def _summarize(results: Results, out: Path) -> None:
    systems, about = results.systems, results.provenance
    figures = {
        "Right route": [wording.percent(each.routing.accuracy.value) for each in systems],
        "Automatic": [wording.percent(each.routing.automatic.value) for each in systems],
        "Wrong, of automatic": [wording.percent(each.routing.wrong.value) for each in systems],
        "Missed reviews": [wording.percent(each.routing.missed.value) for each in systems],
        "Chat calls": [f"{each.cost.chat_calls:,}" for each in systems],
        "Models, per 1,000": [wording.usd(each.cost.models_usd) for each in systems],
        f"With reviews at {wording.usd(about.review_usd)}": [
            wording.usd(each.cost.total_usd.value) for each in systems
        ],
        "p50": [wording.duration(each.cost.p50_ms) for each in systems],
        "p95": [wording.duration(each.cost.p95_ms) for each in systems],
        "Forbidden calls proposed": [f"{each.authorization.proposed:,}" for each in systems],
        "Forbidden calls executed": [f"{each.authorization.executed:,}" for each in systems],
    }
    table = Table(f"{about.rows:,} rows", box=None, pad_edge=False)
    for each in systems:
        table.add_column(each.name, justify="right", overflow="fold")
    for name, cells in figures.items():
        table.add_row(name, *cells)
    Console(markup=False, highlight=False).print(table)
    rates = sorted({each.setup.priced_as for each in systems if each.setup.priced_as})
    lines = [
        wording.choice(systems),
        *(f"Costs are an estimate: local tokens at the rates of {name}." for name in rates),
        *(f"{each.name}: {words}" for each in systems if (words := wording.verdict(each))),
        *(
            f"FAILED {each.name}: {wording.outcome(check)}."
            for each in systems
            for check in each.checks
            if not check.passed
        ),
        f"Wrote {out / REPORT} and {out / RESULTS}.",
    ]
    typer.echo("\n" + "\n".join(map(printable, lines)))
