"""The console in Chromium while the workers are stopped, and once they are back."""

import pytest
from playwright.sync_api import expect

from tests.console.pages import button, fill_refund, held
from tests.support.pipeline import refund

pytestmark = [pytest.mark.browser, pytest.mark.heavy]


def test_what_is_sent_while_the_workers_are_stopped_shows_as_waiting_and_runs_once(desk, visit):
    approver = visit(held(desk, refund("held", 10_500)))
    assert desk.stop(desk.workers[0]) == 0

    button(approver, "Approve").click()
    expect(approver.locator(".answer")).to_contain_text("Your approval is waiting")
    approver.get_by_role("link", name="Overview").click()
    approver.reload()
    approver.go_back()
    expect(approver.locator(".answer")).to_contain_text("Your approval is waiting. Queued")
    for name in ("Approve", "Reject"):
        expect(button(approver, name)).to_be_disabled()

    sender = visit("send")
    fill_refund(sender, "9999999", 7)
    for _ in range(2):
        button(sender, "Send request").click()
        expect(sender.locator(".card")).to_contain_text("Queued; the workers are not answering")
        expect(sender.get_by_role("alert")).to_contain_text("The workers are not answering")
        expect(sender.locator("#link")).to_have_text("Not live")
        sender.go_back()

    desk.start()
    expect(approver.locator(".ending")).to_contain_text("Completed")
    expect(sender.locator("#link")).to_have_text("Live")
    desk.finals(2)
    desk.first("results", status="duplicate")
    assert len(desk.shop.ledger("refund")) == 2
