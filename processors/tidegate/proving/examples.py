"""Finding a call that the gateway confirms, and writing it as a policy test case."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

import orjson
import yaml
from pydantic import ValidationError

from tidegate.core.policy import Judgement, Policy
from tidegate.core.policy.cases import BY_RULE, Case, judgement_of
from tidegate.proving.calls import Call
from tidegate.proving.terms import FALSE, Term

Level = Literal[
    "proved", "failed", "error", "cannot tell", "warning", "looser", "may be looser", "stricter",
    "changed",
]  # fmt: skip


class Example(NamedTuple):
    """A call, and what the gateway makes of it under one policy."""

    case: Case
    judgement: Judgement

    def as_case(self, name: str) -> dict[str, Any]:
        """A test case that passes under that policy."""
        ruling, reason = self.judgement.ruling, self.judgement.reason
        fields = self.case.model_dump(exclude_unset=True, exclude={"name", "expect"})
        fields = {"name": name} | fields | {"expect": ruling}
        if reason and reason.code not in BY_RULE:
            fields["reason"] = reason.code
        if self.judgement.rules:
            fields["rules"] = list(self.judgement.rules)
        return fields


class Finding(NamedTuple):
    level: Level
    subject: str
    message: str
    case: dict[str, Any] | None = None


class Doubt(NamedTuple):
    why: str


def search(
    call: Call, question: Term, policies: list[Policy], confirms: Callable[..., bool]
) -> list[Example] | Doubt | None:
    """A call for which `question` holds, under each policy. None is a proof that there is none.

    `confirms` gets the examples, and asks the same question of the gateway's own verdicts.
    """
    model = "impossible" if question is FALSE else call.space.solve(question)
    if isinstance(model, str):
        gave_up = Doubt("the solver gave up. A longer --timeout may help")
        return None if model == "impossible" else gave_up
    try:
        cases = [Case(name="", expect="DENY", **call.fields(model, each)) for each in policies]
        examples = [
            Example(case, judgement_of(policy, case, datetime.now(UTC)))
            for case, policy in zip(cases, policies, strict=True)
        ]
        if confirms(*examples):
            return examples
    except (ValidationError, UnicodeEncodeError, orjson.JSONEncodeError):
        return Doubt("the solver's example is not a call that Tidegate would take in")
    gaps = f". Not translated: {'; '.join(sorted(call.space.gaps))}" if call.space.gaps else ""
    return Doubt(f"the gateway does not confirm the solver's example{gaps}")


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        """Quote all but plain words, and keep `${NAME}` from being read as a variable."""
        style = None if re.fullmatch(r"[A-Za-z][\w .,:-]*", data, re.ASCII) else '"'
        text = re.sub(r"(?=\$\{\w+(:-[^}]*)?\})", "$", data)
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    def represent_mapping(self, tag: str, mapping: Any, flow_style: Any = None) -> Any:
        node = super().represent_mapping(tag, mapping, flow_style)
        for _, value in node.value:
            if isinstance(value, yaml.CollectionNode):
                value.flow_style = True
        return node


_Dumper.add_representer(str, _Dumper.represent_str)


def as_yaml(case: dict[str, Any]) -> str:
    """One item for a `cases` list, in ASCII."""
    return yaml.dump([case], Dumper=_Dumper, sort_keys=False, width=10_000).rstrip()
