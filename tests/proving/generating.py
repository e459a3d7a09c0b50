"""Random policies and calls for one desk whose tool has every kind of argument."""

from tests.support.policies import tool
from tidegate.core.desk import Desk

MOST = 2**63 - 1
NUMBERS = [0, 1, 2, 3, 5, -1, -4, 100, MOST, MOST - 1, -MOST - 1, 2**62]
WORDS = ["a", "b", "ab", "ba", "a*b", "abab", "", "é", "\\u{41}", "A"]
WORD = {"type": "string", "pattern": "^[^ ]*$"}
ARGUMENTS = {
    "properties": {
        "amount": {"type": "integer", "minimum": 0},
        "delta": {"type": "integer"},
        "maybe": {"anyOf": [{"type": "integer", "maximum": 100}, {"type": "null"}]},
        "code": {"type": "string", "pattern": "^[ab*]{1,3}$"},
        "rush": {"type": "boolean"},
        "tags": {"type": "array", "items": {"anyOf": [WORD, {"type": "null"}]}, "maxItems": 3},
        "sizes": {"type": "array", "items": {"type": "integer"}},
        "to": {"$ref": "#/$defs/place"},
        "note": {"type": "string", "maxLength": 3},
    },
    "required": ["amount", "delta", "code", "rush", "tags", "sizes", "to"],
    "$defs": {
        "place": {
            "type": "object",
            "properties": {"zone": {"enum": ["a", "b"]}, "floor": {"type": ["integer", "null"]}},
            "required": ["zone"],
            "additionalProperties": False,
        }
    },
}
FACTS = {"paid": "integer", "open": "boolean", "state": "string", "flags": "strings"}
DESK = Desk(
    tools={
        "look": tool({}, promise="read_only"),
        "pay": tool(
            ARGUMENTS,
            reads={"it": {"tool": "look"}},
            facts={name: {"type": kind, "value": f"it.{name}"} for name, kind in FACTS.items()},
            limits={
                "spent": {"sum": "amount", "window": "1h"},
                "owed": {"sum": "paid", "window": "forever"},
                "calls": {"window": "1h"},
            },
        ),
    },
    policy={"attributes": {"level": "integer", "teams": "strings"}, "model_roles": ["ba"]},
)


def _quoted(word):
    return '"' + word.replace("\\", "\\\\") + '"'


class Writer:
    """Writes well-typed Cedar about the tool `pay`, or with `command` about a command."""

    def __init__(self, random, *, command=False, origin=False):
        self.random, self.command, self.origin = random, command, origin

    def _one(self, depth, leaves, branches, of_calls=()):
        leaves = [*leaves, *(() if self.command else of_calls)]
        chosen = self.random.choice(branches if depth and self.random.random() < 0.7 else leaves)
        return chosen(depth - 1) if callable(chosen) else chosen

    def _if(self, kind):
        return lambda d: f"(if {self.test(d)} then {kind(d)} else {kind(d)})"

    def _between(self, kind, *signs):
        return lambda d: f"({kind(d)} {self.random.choice(signs)} {kind(d)})"

    def number(self, depth):
        optional = "(if {0} has {1} then {0}.{1} else 2)".format
        return self._one(
            depth,
            [
                *(f"({n})" for n in self.random.sample(NUMBERS, 2)),
                optional("principal.attributes", "level"),
            ],
            [
                self._between(self.number, "+", "-"),
                lambda d: f"({self.number(d)} * {self.random.choice([2, -1, 3])})",
                lambda d: f"(-{self.number(d)})",
                self._if(self.number),
            ],
            [
                *(f"context.{n}" for n in ("args.amount", "args.delta", "facts.paid")),
                *(f"context.totals.{n}" for n in ("spent", "owed", "calls")),
                optional("context.args", "maybe"),
                optional("context.args.to", "floor"),
            ],
        )

    def text(self, depth):
        return self._one(
            min(depth, self.random.randrange(2)),
            [*map(_quoted, self.random.sample(WORDS, 2)), "principal.id", "principal.tenant"],
            [self._if(self.text)],
            ["context.args.code", "context.facts.state"],
        )

    def texts(self, depth):
        teams = '(if principal.attributes has teams then principal.attributes.teams else ["a"])'
        return self._one(
            depth,
            ["principal.roles", teams, '["a", "b"]'],
            [lambda d: f"[{self.text(d)}, {self.text(d)}]", self._if(self.texts)],
            ["context.args.tags", "context.facts.flags"],
        )

    def test(self, depth):
        pick, inner = self.random.choice, max(depth - 1, 0)
        leaves = [
            lambda _: self._between(self.number, "<", "<=", ">", ">=", "==", "!=")(inner),
            lambda _: self._between(self.number, "<", "<=", ">", ">=")(inner),
            lambda _: self._between(self.text, "==", "!=")(inner),
            lambda _: self._between(self.texts, "==", "!=")(inner),
            lambda _: '({} like "{}")'.format(self.text(0), pick(["a*", "*b", "a\\*b", "*a*b*"])),
            lambda _: f"{self.texts(inner)}.contains({self.text(0)})",
            lambda _: f"{self.texts(inner)}.containsAll({self.texts(0)})",
            lambda _: f"{self.texts(inner)}.containsAny({self.texts(0)})",
            lambda _: f"{self.texts(0)}.isEmpty()",
            lambda _: f"({{k: {self.number(0)}}} == {{k: {self.number(0)}}})",
            pick(['(principal in [User::"a", User::"b"])', '(principal == User::"a")']),
            pick(["(principal.attributes has level)", '(User::"a".tenant == "")']),
        ]
        if self.command:
            leaves += ["context.own", '(context.tool == "pay")']
        if self.origin:
            leaves += ['(context.origin == "model")', '(context.origin != "client")']
        return self._one(
            depth,
            leaves,
            [self._between(self.test, "&&", "||")] * 3
            + [lambda d: f"(!{self.test(d)})", self._if(self.test)],
            [
                pick(["context.args.rush", "context.facts.open"]),
                pick(["(context.args has maybe)", "(context.args has to.floor)"]),
                pick(['(context.args.to.zone == "a")', "context.args.sizes.contains(1)"]),
            ],
        )


def rules(random, *, command):
    action = "command:approve" if command else "pay"
    scope = f'(principal, action == Action::"{action}", resource)'
    written = []
    for number, effect in enumerate(["permit", "permit", "forbid", '@ask("a") forbid']):
        writer = Writer(random, command=command, origin="ask" in effect and not command)
        condition = f"{random.choice(['when', 'unless'])} {{ {writer.test(2)} }}"
        if effect == "forbid":  # Or most calls would be denied.
            condition += f" when {{ {writer.test(0)} }}"
        written.append(f'@id("r{number}") {effect} {scope} {condition};')
    if not command:
        writer = Writer(random)
        sums = [
            f"{writer.number(2)} {random.choice(['<', '<='])} {writer.number(1)}" for _ in range(5)
        ]
        for number, condition in enumerate([*sums, writer.test(0), writer.test(0), writer.test(1)]):
            written.append(f'@id("w{number}") @observe forbid {scope} when {{ {condition} }};')
    return "\n".join(written)


def call(random, *, command):
    """Most fit the desk. The others have a wrong argument or attribute, or too large a number."""
    pick = random.choice

    def rarely(odd, usual):
        return pick(odd) if random.random() < 0.025 else usual

    def number():
        return rarely([2**63], pick(NUMBERS if random.random() < 0.3 else NUMBERS[:7]))

    def amount():
        return rarely([-1, MOST], pick([0, 1, 2, 3, 100, 2**62]))

    def words():
        return [pick(WORDS[:4]) for _ in range(random.randrange(4))]

    def some(**fields):
        return {name: value for name, value in fields.items() if random.random() < 0.6}

    attributes = some(
        level=rarely(["1", True], pick([number(), None])), teams=rarely([[1], [None]], words())
    )
    who = {"id": pick(WORDS), "tenant": pick([None, "a", "ab"]), "roles": words()}
    fields = {"principal": who | {"attributes": attributes}}
    if command:
        about = {"kind": "tool_call", "tool": pick(["pay", "look"]), "own": pick([True, False])}
        return fields | about | {"command": "approve"}
    arguments = {
        "amount": amount(),
        "delta": rarely([None, 1.5], number()),
        "code": rarely(["abab", "", "ab\n"], pick(WORDS[:5])),
        "rush": pick([True, False]),
        "tags": rarely([["a b"], [1], ["a"] * 4], pick([words(), words(), [None], ["a", None]])),
        "sizes": [number() for _ in range(random.randrange(3))],
        "to": rarely([{}], {"zone": pick("ab")} | some(floor=pick([number(), None]))),
    } | some(maybe=pick([None, 1, 3, 100, rarely([101, -(2**63)], 0)]), note=rarely(["long"], "é"))
    return fields | {
        "tool": "pay",
        "arguments": arguments | rarely([{"other": 1}], {}),
        "origin": pick(["client", "model", "lookup", "reviewer"]),
        "totals": {name: rarely([MOST], pick([0, 1, 4])) for name in ("spent", "owed", "calls")},
        "facts": {
            "paid": amount(),
            "open": pick([True, False]),
            "state": pick(WORDS),
            "flags": words(),
        },
    }
