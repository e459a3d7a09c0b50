"""`tidegate status`: how a deployment is doing."""

from collections.abc import Iterator

import typer

from tidegate.cli.options import AsJson, Config
from tidegate.runtime.status import Status, read_status
from tidegate.settings import load_settings

app = typer.Typer(add_completion=False)


@app.command()
def status(config: Config = None, as_json: AsJson = False) -> None:
    """Print each stage's workers, lag and live policy version, the paused tools, and what waits."""
    found = read_status(load_settings(config))
    typer.echo(found.model_dump_json() if as_json else "\n".join(_lines(found)))


def _lines(found: Status) -> Iterator[str]:
    yield f"{'stage':<12}{'workers':>7}{'lag':>11}  policy"
    for stage in found.stages:
        lag = "-" if stage.lag is None else f"{stage.lag:,}"
        policies = ", ".join(f"version {p.version} ({p.hash[:12]})" for p in stage.policies)
        yield f"{stage.stage:<12}{stage.workers:>7}{lag:>11}  {policies or '-'}"
    yield ""
    yield f"Paused tools: {', '.join(found.paused_tools) or 'none'}"
    yield "Waiting for a person:"
    for kind, waits in found.waiting.items():
        since = f", the oldest since {waits.oldest:%Y-%m-%d %H:%M} UTC" if waits.oldest else ""
        yield f"  {kind}: {waits.count:,}{since}"
