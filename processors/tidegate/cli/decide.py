"""`tidegate decide`: run a decision model on rows of text, without Kafka."""

import asyncio
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from tidegate._support.rows import Row, read_rows
from tidegate.cli.options import AsJson, Config
from tidegate.cli.train import EncoderFolder
from tidegate.core.desk import ModelRoute, Routing
from tidegate.core.router.routing import choose_route
from tidegate.decisions import (
    Answer,
    Choice,
    Decider,
    DeciderSettings,
    Failure,
    LocalSettings,
    Question,
    Request,
    YesNo,
    build_decider,
    rubric_hash,
)
from tidegate.decisions.request import Input
from tidegate.errors import InputError
from tidegate.events.audit import RecordedAnswer
from tidegate.events.requests import Turn
from tidegate.models.decision import fitted_input, routing_question
from tidegate.settings import load_settings
from tidegate.settings.decision import ROUTE

app = typer.Typer(add_completion=False)

ModelFolder = Annotated[
    Path | None,
    typer.Option("--model", help="A folder from `tidegate train`. Default: the desk's own model."),
]
# No customer is waiting, and a busy machine should not turn answers into timeouts.
_TIMEOUT = 120.0


@dataclass(frozen=True)
class Subject:
    """A model and the one question that it is asked. `routing` is set if it picks routes."""

    decider: Decider
    question: Question
    routing: Routing | None
    concurrency: int

    @classmethod
    def of(cls, model: Path | None, config: Path | None, encoder: Path | None) -> "Subject":
        if model is None:
            if encoder:
                raise InputError("--encoder goes with --model. A desk names its own in settings.")
            desk = load_settings(config)
            decider = build_decider(desk.decision, desk.base_dir)
            return cls(
                decider, routing_question(desk.routing), desk.routing, desk.decision.concurrency
            )

        from tidegate.decisions.local.storage import load

        labels = load(model).manifest.labels
        question: Question = Choice(instructions="Which fits?", options=dict.fromkeys(labels))
        routing = None
        if set(labels) == {"yes", "no"}:
            question = YesNo(instructions="Is it so?")
        elif set(labels) <= set(get_args(ModelRoute)):
            # The desk's margin applies, but not its tie to the desk's own model.
            routing = load_settings(config).routing.model_copy(update={"calibrated_for": None})
            if set(labels) != set(routing.options):
                routing = routing.model_copy(update={"options": {each: each for each in labels}})
            question = routing_question(routing)
        local = LocalSettings(questions={ROUTE: model}, encoder=encoder)
        return cls(build_decider(DeciderSettings(providers=(local,))), question, routing, 64)

    def input_of(self, row: Row) -> Input:
        turns = [Turn.model_validate(turn) for turn in row.history()]
        try:
            given = fitted_input(row.get("text") or "", turns, self.decider)
            return Request(given, {ROUTE: self.question}).input
        except InputError as error:
            raise row.error(str(error)) from None

    def ask(self, inputs: Sequence[Input], take: Callable[[Answer | Failure], None]) -> None:
        """Pass each input's answer to `take`, in order."""

        async def run() -> None:
            questions = {ROUTE: self.question}
            async with self.decider as decider:
                decider.preflight(questions)
                for start in range(0, len(inputs), self.concurrency):
                    share = inputs[start : start + self.concurrency]
                    asked = (decider.decide(each, questions, timeout=_TIMEOUT) for each in share)
                    for response in await asyncio.gather(*asked):
                        take(response[ROUTE])

        asyncio.run(run())

    def report(self, answer: Answer | Failure) -> dict[str, Any]:
        model = answer.source.model if answer.source else None
        line: dict[str, Any] = {"choice": None, "probabilities": None, "margin": None}
        if isinstance(answer, Failure):
            notes: dict[str, Any] = {"failure": answer.kind.value}
        else:
            line = {
                "choice": outcome(answer),
                "probabilities": answer.probabilities,
                "margin": answer.margin,
            }
            notes = {name: answer.details.get(name) for name in ("intent", "doubt")}
        if self.routing:
            rubric, failure = rubric_hash(self.question), notes.get("failure")
            recorded = RecordedAnswer(model=model, rubric=rubric, failure=failure, **line)
            route, reason = choose_route(recorded, self.routing)
            line |= {"route": route, "reason": reason and reason.code}
        return line | {"intent": None, "doubt": None, "failure": None} | notes | {"model": model}


def outcome(answer: Answer) -> str:
    value = answer.value
    return ("yes" if value else "no") if isinstance(value, bool) else str(value)


@app.command()
def decide(
    texts: Annotated[list[str] | None, typer.Argument(help="Texts, in place of --file.")] = None,
    file: Annotated[
        Path | None, typer.Option(help="Rows with text and, optionally, id and history.")
    ] = None,
    model: ModelFolder = None,
    config: Config = None,
    encoder: EncoderFolder = None,
    as_json: AsJson = False,
) -> None:
    """Run a decision model on rows of text. Prints one line for each, in order."""
    if bool(texts) == (file is not None):
        raise InputError('Give either --file or texts, as in: tidegate decide "Where is 1842?"')
    given = [Row(Path("arguments"), at, {"text": text}) for at, text in enumerate(texts or (), 1)]
    rows = read_rows(file) if file else given
    subject = Subject.of(model, config, encoder)
    failures, answered = 0, iter(rows)

    def show(answer: Answer | Failure) -> None:
        nonlocal failures
        failures += isinstance(answer, Failure)
        row = next(answered)
        line = {"line": row.line, "id": row.get("id")} | subject.report(answer)
        place = f"{line['id'] or row.line:<5} " if file else ""
        typer.echo(json.dumps(line) if as_json else _plain(place, line))

    subject.ask([subject.input_of(row) for row in rows], show)
    if failures:
        typer.echo(f"{failures} of {len(rows)} rows got no answer.", err=True)
        raise typer.Exit(1)


def _plain(place: str, line: dict[str, Any]) -> str:
    notes = [line["failure"], line["doubt"], line["intent"]]
    if line.get("route", line["choice"]) != line["choice"]:
        notes = [line["reason"]]
    margin = "-" if line["margin"] is None else f"{line['margin']:.2f}"
    text = f"{place}{line.get('route') or line['choice'] or '-':<8} margin {margin:<5} "
    text += next((str(note) for note in notes if note), "")
    # Labels come from a model's folder, which may be a stranger's.
    return "".join(filter(str.isprintable, text)).rstrip()
