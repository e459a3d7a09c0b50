"""Facts, votes, amendments, rules on trial and spot checks, in Chromium."""

import re
import shutil

import pytest
import yaml
from playwright.sync_api import expect

from tests.console.pages import act_as, button, row
from tests.console.stage import staged
from tests.support import hotel
from tests.support.hotel import CLERK, CREDITS, FINANCE, MANAGERS, Hotel
from tidegate.events import Reason

pytestmark = [pytest.mark.browser, pytest.mark.heavy]

RULES = hotel.RULES.replace('@ask("manager")', '@ask("manager") @approvals("2")')
RULES = RULES.replace("cents > 10000", "cents > 10000 && context.facts.paid > 0")
RULES += f'@id("on-trial") @observe forbid {CREDITS} when {{ context.facts.cents > 5000 }};'


@pytest.fixture(scope="module")
def desk(chromium, bootstrap_servers, tmp_path_factory):
    with staged(bootstrap_servers, tmp_path_factory.mktemp("hotel"), lambda: Hotel(RULES)) as stage:
        config = stage.topics.config
        kafka = stage.topics.settings.model_dump(include={"bootstrap_servers", "topic_prefix"})
        config.write_text(yaml.safe_dump(hotel.DESK | kafka, sort_keys=False))
        shutil.rmtree(config.parent / "policy")
        (config.parent / "policy").mkdir()
        (config.parent / "policy" / "hotel.cedar").write_text(RULES)
        stage.world.system["S1"]["paid"] = 900_000
        with stage.console([*MANAGERS, FINANCE, CLERK]) as stage.url:
            yield stage


def held(desk, request_id, amount):
    desk.world.credit(amount, request_id=request_id)
    desk.copy()
    return f"inbox?id={desk.world.approval(request_id).approval_id}"


def press(desk, page, name):
    button(page, name).click()
    desk.take_command()


def test_an_amendment_is_the_first_of_two_votes_and_the_requester_sees_no_facts(desk, visit):
    page = visit(held(desk, "lowered", 250))
    for shown in ("paid900000", "VIP", "credited25000", "Needs 2 different people"):
        expect(page.locator(".card")).to_contain_text(shown)
    amount = page.get_by_label("amount (you may lower it)")
    amount.fill("1,200")
    button(page, "Approve with changes").click()
    expect(page.locator(".answer")).to_contain_text("no thousands separator")
    amount.fill("2.000")
    button(page, "Approve with changes").click()
    expect(page.locator(".answer")).to_contain_text("digits only")
    amount.fill("300")
    press(desk, page, "Approve with changes")
    expect(page.locator(".answer")).to_contain_text("Your approval was refused")
    amount.fill(" 200 ")
    press(desk, page, "Approve with changes")
    expect(page.locator(".ending")).to_contain_text("Changed by manager-0")

    page.get_by_role("link", name="Open what waits now").click()
    expect(page.locator(".card")).to_contain_text("200 changed from 250")
    expect(page.locator(".ending")).to_contain_text("Approved so far by manager-0")
    expect(button(page, "Approve")).to_be_disabled()
    expect(page.locator(".row")).to_have_count(0)
    act_as(page, "clerk-1")
    expect(page.locator(".card")).to_contain_text("200 changed from 250")
    expect(page.locator("main")).not_to_contain_text(re.compile("VIP|900000|manager-0"))
    act_as(page, "manager-1")
    expect(row(page, "200")).to_contain_text("1 approved")
    press(desk, page, "Approve")
    expect(page.locator(".ending")).to_contain_text("Approvals: manager-0, manager-1")
    assert desk.world.credited == [200]

    page.get_by_role("link", name="Timeline of").click()
    expect(page.locator(".steps")).to_contain_text("Asked get_stay for facts")
    act_as(page, "clerk-1")
    expect(page.locator(".steps")).to_contain_text("Policy allowed credit")
    expect(page.locator("main")).not_to_contain_text(re.compile("get_stay|get_room|credited"))


def test_facts_that_cannot_be_read_or_have_changed_are_explained(desk, visit):
    page = visit(held(desk, "changed", 150))
    press(desk, page, "Approve")
    expect(page.locator(".answer")).to_contain_text("It needs another person's approval")
    act_as(page, "manager-1")
    stay, desk.world.system["S1"] = desk.world.system["S1"], "down"
    press(desk, page, "Approve")
    expect(page.locator(".answer")).to_contain_text("could not be read")
    desk.world.system["S1"] = stay | {"paid": 800_000}
    press(desk, page, "Approve")
    expect(page.locator(".answer")).to_contain_text("The facts have changed")
    page.get_by_role("link", name="Open what waits now").click()
    expect(page.locator(".card")).to_contain_text("paid800000")


def test_the_overview_shows_rules_on_trial_and_the_wrong_route_rate(desk, visit):
    held(desk, "observed", 120)
    item = desk.world.approval("observed")
    check = {"kind": "review", "reason": Reason(code="spot_check", message="Right?"), "rules": []}
    check |= {"tool": None, "decision": "draft", "draft": "Thank you!", "text": "Refund me"}
    for number, state in enumerate(["pending", "rejected", *["resolved"] * 499]):
        copy = item.model_copy(update=check | {"approval_id": f"s-{number}", "state": state})
        desk.publish("approvals", copy.approval_id, copy, item.opened_at)
    desk.copy()
    page = visit("overview")
    expect(page.get_by_role("img", name="Would have stopped")).to_contain_text("on-trial")
    expect(page.locator("main")).to_contain_text(re.compile(r"0\.2%1 of 500.*<0\.1% and 1\.1%"))
    page.goto(f"{desk.url}/#inbox?id=s-0")
    expect(page.locator(".card")).to_contain_text("Thank you!")
    button(page, "Right route").click()
    assert desk.topics.first("commands", approval_id="s-0").route == "draft"
