"""The local model on public data, against its targets. Exits 1 if one is missed.

    python benchmarks/routing.py --banking77 TRAIN TEST --clinc150 TRAIN TEST --desk FILE

Add --wordings and --languages for the model-labelled sets in benchmarks/wordings, which go through
the whole example desk. Any part may be left out. Models are trained, saved and asked as a user's
would be, in a temporary folder. The guide to the local model has the files and the figures.
"""

import argparse
import asyncio
import hashlib
import random
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tidegate._support.rows import Row, read_rows
from tidegate.core.memory import Driver
from tidegate.decisions import Choice, ChoiceAnswer, Decider, LocalSettings
from tidegate.decisions.local import LocalProvider
from tidegate.decisions.local.encoder import Encoder
from tidegate.decisions.local.examples import Example, Examples
from tidegate.decisions.local.storage import save
from tidegate.decisions.local.training import train
from tidegate.events import Effect, Envelope, Principal, Result
from tidegate.models import build_decision_worker
from tidegate.settings import EXAMPLE_DESK, load_policy, load_settings

MARGIN = 0.2
WORDINGS = Path(__file__).parent / "wordings"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
ORDER_STATUS = ("order_status", "track_order")
# The data labels these `lookup`, but the example desk's reply says nothing of a refund.
REFUND_STATUS = ("track_refund", "refund_not_showing_up")


@dataclass(frozen=True)
class Figure:
    name: str
    outcomes: Sequence[bool]
    at_least: float | None = None
    at_most: float | None = None

    @property
    def percent(self) -> float:
        return 100 * sum(self.outcomes) / len(self.outcomes) if self.outcomes else float("nan")

    @property
    def met(self) -> bool:
        return (self.at_least is None or self.percent >= self.at_least) and (
            self.at_most is None or self.percent <= self.at_most
        )

    def __str__(self) -> str:
        line = f"{self.name:<60}{self.percent:6.2f}%  {sum(self.outcomes):>5}/{len(self.outcomes)}"
        if self.at_least is None and self.at_most is None:
            return line
        target = f">= {self.at_least}" if self.at_most is None else f"<= {self.at_most}"
        return f"{line:<82}target {target}: {'met' if self.met else 'MISSED'}"


def read(path: Path) -> list[Example]:
    rows = read_rows(path, ("text", "label"))
    return [Example(row.require("text"), row.require("label"), row.get("intent")) for row in rows]


def answers(training: Iterable[Example], texts: Sequence[str]) -> list[ChoiceAnswer]:
    async def ask(folder: Path, question: Choice) -> list[ChoiceAnswer]:
        provider = LocalProvider(LocalSettings(questions={"q": folder}))
        async with Decider(provider, timeout=3600) as decider:
            began = time.process_time()
            responses = await asyncio.gather(*(decider.decide(t, {"q": question}) for t in texts))
            rate = len(texts) / (time.process_time() - began)
        print(f"  answered {len(texts):,} texts, {rate:.0f} a CPU second")
        found = [each for r in responses if isinstance(each := r["q"], ChoiceAnswer)]
        if len(found) != len(texts):
            sys.exit(f"{len(texts) - len(found)} texts got no answer.")
        return found

    examples = Examples(training)
    began = time.process_time()
    model = train(examples, Encoder())
    print(f"  trained on {len(examples.rows):,} rows in {time.process_time() - began:.0f} CPU s")
    question = Choice(instructions="Which fits?", options=dict.fromkeys(examples.labels))
    with tempfile.TemporaryDirectory() as folder:
        save(model, Path(folder))
        return asyncio.run(ask(Path(folder), question))


def route(answer: ChoiceAnswer) -> str:
    return answer.value if (answer.margin or 0) >= MARGIN else "review"


def banking77(training: Path, test: Path) -> Iterator[Figure]:
    rows = read(test)
    pairs = zip(rows, answers(read(training), [row.text for row in rows]), strict=True)
    yield Figure("BANKING77: accuracy", [row.label == a.value for row, a in pairs])


def clinc150(training: Path, test: Path) -> Iterator[Figure]:
    rows = read(test)
    pairs = list(zip(rows, answers(read(training), [row.text for row in rows]), strict=True))
    inside = [row.label == a.value for row, a in pairs if row.label != "oos"]
    outside = [row.label == a.value for row, a in pairs if row.label == "oos"]
    yield Figure("CLINC150: in-scope accuracy", inside, at_least=95)
    yield Figure("CLINC150: out-of-scope recall", outside, at_least=80)


def fifth(row: Example) -> int:
    """By hash, so that the split needs no seed and a repeated text stays on one side."""
    return hashlib.sha256(row.text.encode()).digest()[0] % 5


def held_out(rows: list[Example]) -> Iterator[Figure]:
    test = [row for row in rows if fifth(row) == 0]
    found = answers((row for row in rows if fifth(row)), [row.text for row in test])
    pairs = list(zip(test, found, strict=True))
    wrong = [route(a) != row.label for row, a in pairs if route(a) != "review"]
    yield Figure("Held-out fifth: accuracy", [r.label == a.value for r, a in pairs], at_least=96)
    yield Figure("Held-out fifth: wrong among automatic", wrong, at_most=2)
    yield Figure("Held-out fifth: automated", [route(a) != "review" for a in found], at_least=45)


def example_desk(rows: list[Example]) -> Iterator[Figure]:
    status = [row.text for row in rows if (row.intent or "").lower() in ORDER_STATUS]
    others = [row.text for row in rows if row.label == "review" and row.intent != "oos"]
    pick = random.Random(0).choice
    joins = {"a full stop": ". ", "'and'": " and ", "only a space": " "}
    mixed = {
        name: [pick(status).rstrip(".?") + join + pick(others) for _ in range(200)]
        for name, join in joins.items()
    }
    texts = [*(row.text for row in rows), *(text for each in mixed.values() for text in each)]
    found = answers(read(EXAMPLE_DESK.parent / "examples" / "routes.jsonl"), texts)
    routes = dict(zip(texts, map(route, found), strict=True))

    automatic = [row for row in rows if routes[row.text] != "review"]
    wrong = [routes[row.text] != row.label for row in automatic]
    untuned = [routes[row.text] != row.label for row in automatic if fifth(row) not in (1, 2)]
    lookups = [routes[row.text] == "lookup" for row in rows if row.label == "lookup"]
    looked_up = [routes[text] == "lookup" for text in status]
    refunds = [routes[row.text] for row in rows if (row.intent or "").lower() in REFUND_STATUS]
    yield Figure("Example desk: wrong among automatic", wrong, at_most=2)
    yield Figure("Example desk: the same, on the fifths not tuned on", untuned)
    yield Figure("Example desk: order-status rows automated", looked_up, at_least=50)
    yield Figure("Example desk: refund-status rows looked up", [to == "lookup" for to in refunds])
    yield Figure("Example desk: all rows labelled lookup automated", lookups)
    yield Figure(
        "Example desk: automated", [routes[row.text] != "review" for row in rows], at_least=30.1
    )
    for name, each in mixed.items():
        reviewed = [routes[text] == "review" for text in each]
        yield Figure(f"Example desk: two requests joined by {name}, reviewed", reviewed)


async def handled(texts: Sequence[str], encoder: str | None) -> list[tuple[str, str | None]]:
    """What the example desk does with each text, guards and all, and the order that it reads."""
    local = load_settings(EXAMPLE_DESK).decision.providers[0].model_dump() | {"encoder": encoder}
    desk = load_settings(EXAMPLE_DESK, decision={"providers": [local], "timeout_seconds": 120})
    policy, found = load_policy(desk), list[tuple[str, str | None]]()
    async with build_decision_worker(desk) as worker:
        for text in texts:
            driver = Driver(desk, policy, partitions=1)
            staff = Principal(id="benchmark", roles=["support"])
            envelope = Envelope(request_id="r", principal=staff, text=text)
            driver.publish("requests", envelope.model_dump_json().encode())
            driver.run()
            driver.answer(await worker.answer(driver.questions.popleft()))  # type: ignore[arg-type]
            driver.run()
            reads = [each for each in driver.events("outbox") if isinstance(each, Effect)]
            results = [each for each in driver.events("results") if isinstance(each, Result)]
            if reads:
                found.append(("lookup", str(reads[0].arguments["order_id"])))
            elif driver.questions:
                found.append(("draft", None))
            else:
                found.append(("ask" if results[-1].final else "review", None))
    return found


def wordings(name: str, encoder: str | None) -> Iterator[Figure]:
    def is_right(row: Row, done: str, order: str | None) -> bool:
        if row.get("label") == "lookup" and "order_id" not in row.fields:
            return done in ("lookup", "ask")
        return (done, order) == (row.get("label"), row.get("order_id"))

    rows = read_rows(WORDINGS / f"{name}.jsonl")
    found = asyncio.run(handled([row.require("text") for row in rows], encoder))
    pairs = list(zip(rows, found, strict=True))
    for row, (done, order) in pairs:
        if not is_right(row, done, order):
            print(f"  line {row.line}: {done}, not {row.get('label')}")
    wrong = [not is_right(row, *got) for row, got in pairs if got[0] != "review"]
    automated = [is_right(row, *got) for row, got in pairs if row.get("label") != "review"]
    yield Figure(f"Wordings, {name}: wrong among automatic", wrong, at_most=3)
    yield Figure(f"Wordings, {name}: automatable rows automated", automated, at_least=80)


def main() -> int:
    parser = argparse.ArgumentParser(description="The local model on public data.")
    parser.add_argument("--banking77", nargs=2, type=Path, metavar=("TRAIN", "TEST"))
    parser.add_argument("--clinc150", nargs=2, type=Path, metavar=("TRAIN", "TEST"))
    parser.add_argument("--desk", type=Path, metavar="FILE")
    parser.add_argument("--wordings", action="store_true")
    parser.add_argument("--languages", action="store_true")
    given = parser.parse_args()
    runs = []
    if given.wordings:
        runs += [wordings("english", None), wordings("development", None)]
    if given.languages:
        runs.append(wordings("languages", MULTILINGUAL))
    if given.desk:
        runs += [held_out(read(given.desk)), example_desk(read(given.desk))]
    if given.banking77:
        runs.append(banking77(*given.banking77))
    if given.clinc150:
        runs.append(clinc150(*given.clinc150))
    if not runs:
        parser.error("give at least one data set")
    missed = False
    for run in runs:
        for figure in run:
            print(figure, flush=True)
            missed |= not figure.met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
