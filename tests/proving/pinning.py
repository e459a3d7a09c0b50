"""Formulas that tie the solver's variables to one real value."""

from tidegate.proving.data import SORTS
from tidegate.proving.terms import all_of, any_of, both, constant

KINDS = {str: "string", int: "integer", bool: "boolean", float: "fraction"}


def members_are(space, members, values):
    terms = [constant(value) for value in values]
    no_others = space.every(members, lambda term: any_of(term == each for each in terms))
    return both(no_others, *map(members.has, terms))


def data_is(data, value):
    if value is None:
        return data.is_a("null")
    if isinstance(value, dict):
        fields = [data_is(data.field(name), each) for name, each in value.items()]
        return both(data.is_a("object"), data.has_only(frozenset(value)), *fields)
    if isinstance(value, list):
        others = [each for each in value if isinstance(each, float | list | dict)]
        return both(
            data.is_a("array"),
            data.length == len(value),
            data.has_null_item == (None in value),
            data_is(data.other_item, others[0]) if others else data.other_item.is_a("absent"),
            *(
                members_are(
                    data.space, data.members(k), [v for v in value if KINDS.get(type(v)) == k]
                )
                for k in SORTS
            ),
        )
    kind = KINDS[type(value)]
    return both(
        data.is_a(kind), data.scalar(kind) == (value if kind == "fraction" else constant(value))
    )


def call_is(call, policy, case):
    who = case.principal
    same = [
        call.id == constant(who.id),
        call.tenant == constant(who.tenant or ""),
        members_are(call.space, call.roles, who.roles),
        data_is(call.attributes, who.attributes),
    ]
    if case.command:
        return both(*same, call.kind == case.kind, call.tool == case.tool, call.own == case.own)
    facts = policy.bundle.tools[case.tool].facts
    same += [call.total_before(f"{case.tool}.{name}") == n for name, n in case.totals.items()]
    same += [data_is(call.fact(n, facts[n].type), value) for n, value in case.facts.items()]
    return all_of([*same, call.origin == case.origin, data_is(call.arguments, case.arguments)])
