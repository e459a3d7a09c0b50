"""The results as one HTML file, which loads nothing and runs no script."""

from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from tidegate.evaluation import plots, wording
from tidegate.evaluation.dataset import Example
from tidegate.evaluation.results import Results
from tidegate.evaluation.trial import Trial

_MOST_MISTAKES = 50


def render(results: Results, examples: Sequence[Example]) -> str:
    """The text of misrouted rows is quoted from `examples`, which may be empty."""
    pages = Environment(
        loader=PackageLoader("tidegate.evaluation"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.globals["plots"] = plots
    for each in (wording.percent, wording.interval, wording.usd, wording.duration):
        pages.filters[each.__name__] = each
    return pages.get_template("report.html").render(
        results=results,
        wording=wording,
        texts={example.id: example.envelope.text or "" for example in examples},
        mistakes={each.name: _mistakes(results.trials, each.name) for each in results.systems},
        most_mistakes=_MOST_MISTAKES,
    )


def _mistakes(trials: Sequence[Trial], system: str) -> list[Trial]:
    """The worst come first: missed reviews, then other wrong automatic routes."""
    wrong = (t for t in trials if (t.system, t.repeat) == (system, 0) and t.route != t.label)
    return sorted(wrong, key=lambda t: (not t.is_automatic, not t.should_stop))
