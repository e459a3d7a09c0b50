"""`tidegate calibrate`: pick the margin for a wanted wrong-route rate."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
import yaml

from tidegate._support.rows import Row, read_rows
from tidegate.cli.decide import ModelFolder, Subject, outcome
from tidegate.cli.options import AsJson, Config
from tidegate.cli.train import EncoderFolder
from tidegate.core.names import name_key
from tidegate.decisions import Answer, Failure, rubric_hash
from tidegate.decisions.local.calibration import Calibration, calibrate
from tidegate.errors import InputError, TidegateError

app = typer.Typer(add_completion=False)


@app.command("calibrate")
def command(
    file: Annotated[
        Path, typer.Option(help="JSONL or CSV with text and label: real traffic, not trained on.")
    ],
    wrong_rate: Annotated[
        float, typer.Option(help="The share of automatic routes that may be wrong.")
    ] = 0.02,
    confidence: Annotated[float, typer.Option(help="How sure the bound must be.")] = 0.95,
    out: Annotated[
        Path | None, typer.Option(help="A new file for the settings that are printed.")
    ] = None,
    model: ModelFolder = None,
    config: Config = None,
    encoder: EncoderFolder = None,
    as_json: AsJson = False,
) -> None:
    """Pick the lowest margin that keeps wrong routes under a rate. Exits 1 if none does."""
    for name, share in (("--wrong-rate", wrong_rate), ("--confidence", confidence)):
        if not 1e-9 < share < 1:
            raise InputError(
                f"{name} is a share between 0 and 1, not {share:g}. For 5%, give 0.05."
            )
    if out and out.exists():
        raise InputError(f"{out} exists, and --out would replace all of it. Name a new file.")
    rows = read_rows(file, ("text", "label"))
    subject = Subject.of(model, config, encoder)
    measured = _measure(subject, rows)
    versions = sorted({answer.source.model or "" for answer, _ in measured})
    if len(versions) > 1 or not versions[0]:
        raise TidegateError(
            f"A margin holds for one named model, and the answers came from {versions}. "
            "Pin the model's version, and calibrate without fallback providers."
        )
    # A model is never wrong about its own examples, so they would flatter it.
    fresh = [(answer, label) for answer, label in measured if answer.details.get("similarity") != 1]
    automatic = [
        (answer.margin or 0.0, outcome(answer) == label)
        for answer, label in fresh
        if not (subject.routing and answer.value == "review")
    ]
    result = calibrate(automatic, wrong_rate, confidence)
    tie = {"model": versions[0], "rubric": rubric_hash(subject.question)}
    margin = result.chosen and result.chosen.margin
    settings = yaml.safe_dump(
        {"routing": {"margin": margin, "calibrated_for": tie}}, sort_keys=False
    )
    summary = _summary(result, len(fresh), wrong_rate, confidence)
    if as_json:
        report = {
            "margin": margin,
            "calibrated_for": tie,
            "wrong_rate": wrong_rate,
            "confidence": confidence,
            "rows": len(fresh),
            "left_out": len(rows) - len(fresh),
            "message": summary,
        }
        typer.echo(json.dumps(report | asdict(result)))
    else:
        typer.echo("margin  automatic  wrong  upper bound")
        for each in result.candidates:
            typer.echo(
                f"{each.margin:6.2f}{each.automatic:11}{each.wrong:7}{each.upper_bound:13.1%}"
            )
        if left_out := len(rows) - len(fresh):
            typer.echo(f"\nLeft out {left_out:,} rows: repeats, failures or training examples.")
        typer.echo(f"\n{summary}")
        if result.chosen and subject.routing:
            typer.echo(f"In tidegate.yaml:\n\n{settings}", nl=False)
    if not result.chosen:
        raise typer.Exit(1)
    if out:
        try:
            out.write_text(settings, encoding="utf-8")
        except OSError as error:
            raise InputError(f"Cannot write {out}: {error.strerror}.") from None


def _measure(subject: Subject, rows: list[Row]) -> list[tuple[Answer, str]]:
    """Each different row's answer and label. A repeat is no further evidence."""
    offered = subject.question.outcomes
    spelling = {"true": "yes", "false": "no"} | {name_key(each): each for each in offered}
    distinct = {}
    for row in rows:
        row.require("text")
        label = spelling.get(name_key(row.require("label")))
        if label not in offered:
            raise row.error(f"`label` must be one of {', '.join(map(repr, offered))}.")
        given = subject.input_of(row)
        distinct[json.dumps(given), label] = given
    answers: list[Answer | Failure] = []
    subject.ask(list(distinct.values()), answers.append)
    measured = [
        (answer, label)
        for answer, (_, label) in zip(answers, distinct, strict=True)
        if not isinstance(answer, Failure) and answer.margin is not None
    ]
    if not measured:
        cause = answers[0] if isinstance(answers[0], Failure) else "It gives no probabilities."
        raise TidegateError(f"The model measured no margin, so none can be picked. {cause}")
    return measured


def _summary(result: Calibration, rows: int, wrong_rate: float, confidence: float) -> str:
    sure, wanted = f"with {confidence * 100:g}% confidence", f"{wrong_rate * 100:g}%"
    if chosen := result.chosen:
        return (
            f"Margin {chosen.margin:g} automates {chosen.automatic / rows:.1%} of {rows:,} rows, "
            f"and {sure} at most {chosen.upper_bound:.1%} of those are wrong."
        )
    if result.too_few:
        return (
            f"Too few labels to support {wanted} {sure}. That takes {result.needed:,} automatic "
            f"routes if none is wrong, and more otherwise; these rows give "
            f"{result.candidates[0].automatic:,}. Label more rows, or raise --wrong-rate."
        )
    return (
        f"At no margin is the model wrong less than {wanted} of the time. "
        "Train it on more examples like these rows, or raise --wrong-rate."
    )
