"""A full inbox and a long history, in Chromium."""

import asyncio
import re
import threading
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from tests.console.pages import PHONE, act_as, button, fits, row
from tests.console.stage import staged
from tests.support.pipeline import PATIENCE
from tests.support.world import AGENT, CUSTOMER, SUPERVISOR, refund
from tidegate.console.reading import Reader

pytestmark = [pytest.mark.browser, pytest.mark.heavy]

HELD = 20_000


@pytest.fixture(scope="module")
def desk(chromium, bootstrap_servers, tmp_path_factory):
    """Refunds for orders 500000 and up, then an urgent review, and one decided item."""
    with staged(bootstrap_servers, tmp_path_factory.mktemp("backlog")) as stage:
        world = stage.world
        world.request(operation=refund(25_000))
        first = world.approval()
        world.decide("reject", SUPERVISOR)
        stage.refunds = [
            first.model_copy(
                update={
                    "approval_id": f"a-{number}",
                    "request_id": f"r-{number}",
                    "principal_id": "agent-5",
                    "arguments": refund(25_000, str(500_000 + number))["arguments"],
                    "opened_at": first.opened_at + timedelta(milliseconds=number),
                }
            )
            for number in range(HELD)
        ]
        for item in stage.refunds:
            stage.publish("approvals", item.approval_id, item, item.opened_at)
        world.request("urgent", CUSTOMER, text="My card was stolen")
        world.route("review", urgency=0.9)
        stage.copy()
        with stage.console() as stage.url:
            yield stage


@pytest.mark.parametrize("place", ["inbox", "requests"])
def test_one_order_is_found_with_the_pointer_on_the_list_and_after_a_reload(visit, place):
    page = visit(place)
    expect(page.locator(".pager")).to_contain_text(re.compile("1.50 of 20,00"))
    button(page, "Next").click()
    expect(page.locator(".pager")).to_contain_text(re.compile("51.100 of"))
    page.locator(".row").nth(2).hover()
    page.get_by_role("searchbox").focus()
    page.keyboard.type("500270")
    expect(page.locator(".row")).to_have_text([re.compile("500270")])
    page.locator(".row").click()
    page.reload()
    expect(page.locator(".row")).to_have_text([re.compile("500270")])
    expect(page.get_by_role("searchbox")).to_have_value("500270")


def test_an_agent_sees_first_the_review_that_is_theirs_to_decide(visit):
    page = visit()
    act_as(page, "agent-4")
    expect(page.locator(".row")).to_have_text([re.compile("Urgent.*My card was stolen")])
    button(page, "20,000 more wait for other people").click()
    expect(page.locator(".row")).to_have_count(50)
    expect(page.locator(".row").first).to_contain_text("My card was stolen")
    page.get_by_label("Kind").select_option("Reviews")
    expect(page.locator(".row")).to_have_count(1)


def test_a_tap_on_decided_changes_the_list_while_it_is_being_touched(visit):
    page = visit(**PHONE)
    expect(page.locator(".row")).to_have_count(50)
    page.evaluate(
        "setInterval(() => document.querySelector('.rows').dispatchEvent(new Event('touchstart')))"
    )
    button(page, "Decided").tap()
    expect(page.locator(".row")).to_have_text([re.compile("Rejected")])
    assert fits(page)


def test_focus_goes_to_the_next_row_after_a_decision_by_keyboard(desk, visit):
    page = visit()
    row(page, "500033").focus()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator(".card")).to_contain_text("500034")
    expect(button(page, "Reject")).to_be_enabled()
    button(page, "Reject").focus()
    page.keyboard.press("Enter")
    assert desk.topics.first("commands").approval_id == "a-34"
    closed = desk.refunds[34].model_copy(update={"state": "rejected"})
    desk.publish("approvals", "a-34", closed, closed.opened_at)
    desk.copy()
    expect(row(page, "500035")).to_be_focused()
    expect(row(page, "500034")).to_have_count(0)


def test_an_open_request_stays_and_a_restart_gives_the_same_figures(
    bootstrap_servers, tmp_path, visit, monkeypatch
):
    def figures(page):
        expect(page.locator(".tiles")).to_contain_text("Requests211 still open")
        expect(page.locator("main")).to_contain_text("15 denied")
        return page.locator(".tiles").inner_text()

    with staged(bootstrap_servers, tmp_path) as stage:
        world = stage.world
        with stage.console(max_requests=20) as url:
            world.request("waits", operation=refund(25_000))
            for number in range(80):
                world.wait(seconds=30)
                world.request(f"r-{number}", operation=refund(200_000 if number % 4 else 20_000))
                if number % 4 == 0:
                    # These stand for the markers of a steady flow: many offsets for each request.
                    for _ in range(80):
                        world.decide("approve", AGENT, f"r-{number}")
                    world.decide("reject", SUPERVISOR, f"r-{number}")
                stage.copy()
            page = visit("requests?q=r-79", url=url)
            expect(page.locator(".row")).to_have_count(1)
            page.goto(f"{url}/#requests?shelf=open")
            expect(page.locator(".row")).to_have_text([re.compile("waits")])
            page.goto(f"{url}/#overview")
            before = figures(page)

        may_read, read_history = threading.Event(), Reader._read_history

        async def once_allowed(reader):
            await asyncio.to_thread(may_read.wait, PATIENCE)
            await read_history(reader)

        monkeypatch.setattr(Reader, "_read_history", once_allowed)
        with stage.console(max_requests=20) as url:
            page = visit("overview", url=url)
            expect(page.locator("#link")).to_have_text("Loading")
            expect(page.locator(".tiles")).to_be_hidden()
            may_read.set()
            expect(page.locator("#link")).to_have_text("Live")
            assert figures(page) == before
            page.goto(f"{url}/#requests?principal=agent-4&id=r-60")
            expect(page.locator(".steps")).to_contain_text(
                re.compile("Received.*Ended as rejected")
            )
