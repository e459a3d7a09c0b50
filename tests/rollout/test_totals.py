"""No edit of a desk loses a running total, unless the desk says that it means to."""

import pytest
from pydantic import ValidationError

from tests.support.world import World, desk_with, refund
from tidegate.core.desk import Desk
from tidegate.core.policy import Policy
from tidegate.kafka.policies import History

KEPT = "refund_order.paid"
FOR_EVER = {"sum": "amount_cents", "window": "forever"}
A_DAY = FOR_EVER | {"window": "24h"}
PERMIT = '@id("all") permit (principal, action, resource);'
CAP = """@id("cap") forbid (principal, action == Action::"{}", resource)
when {{ context.totals.{} > 1000 }};"""


def edition(version=1, tool="refund_order", forget=None, **limits):
    refunds = desk_with()[0].tools["refund_order"]
    fields = {name: getattr(refunds, name) for name in refunds.model_fields_set}
    desk = Desk(
        tools={tool: fields | {"limits": limits}},
        policy={"version": version, "forget_totals": forget or {}},
    )
    caps = (CAP.format(tool, name) for name in list(limits)[:1])
    return desk, Policy.of(desk, {"rules.cedar": "\n".join([PERMIT, *caps])})


def problem(old, new):
    return History({}, [old[1].bundle]).problem(new[1])


@pytest.mark.parametrize(("tool", "name"), [("refund_order", "given"), ("pay_back", "paid")])
def test_a_renamed_limit_or_tool_is_refused_or_goes_on_from_its_total(tool, name):
    world = World()
    world.deploy(*(old := edition(2, paid=FOR_EVER)))
    world.request("first", operation=refund(900))
    world.end_job()
    assert f"`continues: {KEPT}`" in problem(old, edition(3, tool, **{name: FOR_EVER}))

    new = edition(3, tool, **{name: FOR_EVER | {"continues": KEPT}})
    assert problem(old, new) is None
    world.deploy(*new)
    assert world.request("again", operation=refund(101) | {"tool": tool}).status == "denied"
    world.request("rest", operation=refund(100) | {"tool": tool})
    world.end_job()
    assert world.result("rest").status == "completed"


@pytest.mark.parametrize(
    "limits",
    [
        {},
        {"other": A_DAY},
        {"other": A_DAY | {"continues": "refund_order.piad"}},
        {"paid": A_DAY | {"window": "25h"}},
    ],
    ids=["dropped", "renamed", "misspelt", "longer"],
)
def test_an_edit_that_loses_totals_is_refused_until_the_desk_says_so(limits):
    old = edition(3, paid=A_DAY)
    assert f"`forget_totals: {{{KEPT}: 5}}`" in problem(old, edition(5, **limits))
    # What the desk said of an earlier edit, or says of a later one, does not cover this one.
    accepted = [n for n in range(2, 7) if not problem(old, edition(5, forget={KEPT: n}, **limits))]
    assert accepted == [4, 5]


def test_a_shorter_window_and_a_further_limit_need_nothing():
    new = edition(2, paid=A_DAY | {"window": "1h"}, other=FOR_EVER)
    assert problem(edition(paid=A_DAY), new) is None


def test_totals_do_not_carry_over_to_a_limit_that_counts_something_else():
    new = edition(2, calls={"window": "forever", "continues": KEPT})
    assert "was kept as 'sum of amount_cents" in problem(edition(paid=FOR_EVER), new)


@pytest.mark.parametrize(
    ("continues", "words"), [(KEPT, "already keeps the totals"), ("paid", "write TOOL.LIMIT")]
)
def test_a_limit_continues_one_total_that_no_other_keeps(continues, words):
    with pytest.raises(ValidationError, match=words):
        edition(paid=A_DAY, other=A_DAY | {"continues": continues})
