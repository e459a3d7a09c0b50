"""`tidegate console` in Chromium, with real workers, the real broker and the example shop.

No decision stage runs, so a request with text times out into a review.
"""

import re

import pytest
from anyio.from_thread import start_blocking_portal
from playwright.sync_api import expect

from tests.console.pages import BOT, PHONE, act_as, button, fill_refund, fits, held, message, row
from tests.support.pipeline import operation, refund
from tests.support.services import Issuer
from tidegate.console import serve
from tidegate.settings import load_settings

pytestmark = pytest.mark.browser


def test_a_refund_is_sent_held_and_approved_by_keyboard(desk, visit):
    page = visit("send")
    page.get_by_label("Acting as").select_option("agent-4")
    expect(page.locator(".sub")).to_contain_text("agent-4")
    page.get_by_label("An operation").check()
    page.get_by_label("Tool").select_option("refund_order")
    page.get_by_label("Arguments").fill('{"order_id": "1842", "amount_cents": 10500}')
    button(page, "Send request").click()
    page.get_by_role("link", name="Open in inbox").click()
    expect(page.locator(".card")).to_contain_text("would pass 10,000 cents")
    expect(page.locator(".card")).to_contain_text("Neither the requester nor the proposer")
    expect(button(page, "Approve")).to_be_disabled()

    page.get_by_label("Acting as").select_option("sup-1")
    expect(button(page, "Approve")).to_be_enabled()
    page.get_by_label("Note for staff").focus()
    page.keyboard.type("Parcel lost")
    page.keyboard.press("Enter")  # In the note, it must not decide.
    assert desk.settled("commands") == []
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    expect(page.locator(".answer")).to_have_text("Your approval is recorded.")
    expect(page.locator(".ending")).to_contain_text(re.compile("by sup-1.*Parcel lost.*Completed"))
    assert len(desk.settled("commands")) == len(desk.shop.ledger("refund")) == 1

    page.get_by_role("link", name="Timeline of").click()
    expect(page.locator(".steps")).to_contain_text("large-refunds")
    expect(page.locator(".steps")).to_contain_text("Ended as completed")


def test_arguments_are_shown_exactly_and_markup_stays_text(desk, visit):
    markup = '<img src=x onerror="document.title=1"></dd><b>Hi'
    body = f"{markup} pay\u202e001\u200b\U000e0041 p\u0430ypal "
    call = operation(
        "<i>r&id=#", "send_email", BOT, order_id="1842", body=body, reference=2**53 + 1
    )
    page = visit(held(desk, call | {"text": markup, "metadata": {markup: markup}}), **PHONE)
    values = page.locator(".call dd")
    expect(values).to_have_count(3)
    shown = f"{markup} payU+202E001U+200BU+E0041 p\u0430ypal "
    assert set(values.all_text_contents()) == {"1842", shown, "9007199254740993"}
    expect(page.locator(".caution")).to_have_count(2)
    assert page.locator("main img, main i").count() == 0 and fits(page)
    page.get_by_role("link", name="Timeline of").tap()
    expect(page.locator(".card h2").first).to_have_text("<i>r&id=#")
    button(page, "Cancel request").tap()
    expect(page.locator(".answer")).to_have_text("Your cancellation is recorded.")
    assert desk.final("<i>r&id=#").status == "cancelled"


def test_news_neither_wipes_typing_nor_moves_what_is_under_the_pointer(desk, visit):
    page = visit(held(desk, message("typing", "I want to close my account")))
    reply, mine = page.get_by_label("Your reply"), row(page, "close my account")
    reply.fill("We are sorry to")
    mine.hover()
    places = [thing.bounding_box() for thing in (mine, button(page, "Send decision"))]

    held(desk, refund("ahead", 30_000, "2001"))
    expect(button(page, "Show 1 new")).to_be_visible()
    assert desk.command("reject", approval_id=desk.pending("typing").approval_id).accepted
    expect(page.locator(".ending")).to_contain_text("Rejected by sup-1")
    expect(button(page, "Send decision")).to_be_disabled()
    expect(reply).to_have_value("We are sorry to")
    expect(reply).to_be_focused()
    assert [thing.bounding_box() for thing in (mine, button(page, "Send decision"))] == places

    page.mouse.move(0, 0)
    expect(mine).to_have_count(0)
    expect(page.locator(".row", has_text="30000")).to_be_visible()


def test_a_review_on_a_phone_shows_the_pipelines_refusal_and_then_goes_through(desk, visit):
    held(desk, message("phone", "Give me my money back " + "!" * 300))
    page = visit(**PHONE)
    page.locator(".row", has_text="my money back").tap()
    page.get_by_label("Run a tool").tap()
    page.get_by_label("Tool", exact=False).last.select_option("refund_order")
    page.get_by_label("Arguments").fill('{"order_id": "1842", "amount_cents": 200000}')
    button(page, "Send decision").tap()
    expect(page.locator(".answer")).to_contain_text("refused. A refund above 100,000 cents")
    assert fits(page)
    page.get_by_role("radio", name="Reply").tap()
    page.get_by_label("Your reply").fill("We will call you.")
    button(page, "Send decision").tap()
    expect(page.locator(".answer")).to_have_text("Your decision is recorded.")
    assert desk.final("phone").reply == "We will call you."

    page.get_by_role("link", name="Overview").tap()
    expect(page.get_by_role("img", name="Denials")).to_contain_text("refund-ceiling")
    assert page.locator("svg rect.review").count() > 0 and fits(page)


def test_an_unknown_outcome_is_resolved(desk, visit):
    desk.shop.fail("/shipments/cancel", drop_reply=True)
    page = visit(held(desk, operation("lost", "cancel_shipment", order_id="1842")))
    expect(page.locator(".card")).to_contain_text(re.compile("Attempts1.*ExpiresNever"))
    button(page, "It succeeded").click()
    expect(page.locator(".answer")).to_have_text("Your answer is recorded.")
    assert desk.final("lost").status == "completed"


def test_signing_in_shows_a_person_their_own_view_and_a_lost_server_is_admitted(desk, visit):
    place = held(desk, refund("signed", 40_000, "2002"))
    with Issuer() as issuer, start_blocking_portal() as portal:
        settings = load_settings(desk.config, identity=issuer.settings(mode="trusted"))
        with portal.wrap_async_context_manager(serve(settings, port=0)) as url:
            page = visit(place, url=url)

            def sign_in(token):
                page.get_by_label("Token").fill(token)
                page.keyboard.press("Enter")

            sign_in(issuer.token("sup-2", ["supervisor"], aud="elsewhere"))
            expect(page.get_by_role("alert")).to_have_text("The token is for another audience.")
            sign_in(issuer.token("cust-99", ["customer"]))
            expect(page.locator(".card")).to_contain_text("No such item")
            assert page.locator(".row, .who select, nav a[href='#send']:visible").count() == 0
            button(page, "Sign out").click()
            sign_in(f" Bearer {issuer.token('sup-2', ['supervisor'])} ")
            button(page, "Reject").click()
            expect(page.locator(".ending")).to_contain_text("Rejected by sup-2")
        expect(page.get_by_role("alert")).to_contain_text("may be out of date")


def test_card_and_row_say_what_was_decided_and_what_came_of_it(desk, visit):
    page = visit(held(desk, refund("no", 11_001) | {"text": "The lamp broke"}))
    page.get_by_label("Reply to the requester").fill("Send it back first.")
    page.get_by_label("Note for staff").fill("Third this month")
    button(page, "Approve").click()
    expect(page.locator(".answer")).to_contain_text("Not sent. An approval carries no reply")
    button(page, "Reject").click()
    expect(page.locator(".ending")).to_contain_text("Rejected by sup-1")
    expect(page.locator(".card")).not_to_contain_text("What will run")
    expect(page.locator(".card .good")).to_have_count(0)
    assert desk.final("no").reply == "Send it back first."

    page.get_by_role("link", name="Timeline of").click()
    for shown in ("The lamp broke", "Send it back first.", "large-refunds", "Third this month"):
        expect(page.locator(".card")).to_contain_text(shown)
    act_as(page, "agent-4")
    expect(page.locator(".card")).to_contain_text("Send it back first.")
    expect(page.locator("main")).not_to_contain_text("Third this month")

    desk.shop.fail("/refunds", status=422)
    page = visit(held(desk, refund("refused", 11_002)))
    button(page, "Approve").click()
    expect(page.locator(".ending")).to_contain_text(re.compile("Approved by sup-1.*Failed.*422"))
    expect(page.locator(".card .good")).to_have_count(0)
    button(page, "Decided").click()
    expect(row(page, "11002")).to_contain_text(re.compile("ApprovedFailed.*By sup-1.*422"))
    expect(row(page, "11001")).to_contain_text(re.compile("Rejected.*By sup-1.*Third this month"))


def test_a_reviewer_reads_mistypes_goes_back_and_replies_beside_a_tool(desk, visit):
    page = visit(held(desk, message("steps", "Something is wrong with my lamp")))
    page.get_by_label("Run a tool").check()
    desk.shop.fail("/orders/1843", status=404)
    for order_id, where, shown in (
        ("12", ".answer", "is not in the form that this tool takes"),
        ("1843", ".card", "Call Failed"),
        ("1842", ".card pre", "total_cents"),
    ):
        page.get_by_label("Arguments").fill(f'{{"order_id": "{order_id}"}}')
        button(page, "Send decision").click()
        expect(page.locator(where).first).to_contain_text(shown)
        expect(page.locator(".card")).not_to_contain_text("[0-9]")

    page.get_by_label("Tool", exact=False).last.select_option("add_note")
    page.get_by_label("Arguments").fill('{"order_id": "1842", "note": "Check the wiring"}')
    page.get_by_label("Your reply").fill("We are looking into it.")
    page.get_by_role("link", name="Timeline of").click()
    expect(page.locator(".steps")).to_be_visible()
    page.go_back()
    expect(page.get_by_label("Your reply")).to_have_value("We are looking into it.")
    button(page, "Send decision").click()
    assert desk.final("steps").reply == "We are looking into it."
    assert len(desk.shop.ledger("note")) == 1


def test_a_form_whose_send_was_not_confirmed_keeps_its_id(desk, visit):
    def lose_the_confirmation(route):
        route.fetch()
        route.fulfill(status=503, json={"detail": "Kafka did not confirm the send."})

    before = len(desk.shop.ledger("refund"))
    page = visit("send")
    page.route("**/v1/requests?*", lose_the_confirmation, times=1)
    fill_refund(page, "9999999", 7)
    with page.expect_response("**/v1/requests?*") as lost:
        button(page, "Send request").click()
    request_id = lost.value.request.post_data_json["request_id"]
    assert desk.final(request_id).status == "completed"
    page.reload()
    button(page, "Send request").click()
    desk.first("results", request_id=request_id, status="duplicate")
    assert len(desk.shop.ledger("refund")) == before + 1


def test_a_tool_is_paused_and_resumed_by_those_who_may(desk, visit):
    page = visit("tools")
    panel = page.get_by_role("region", name="send_email")
    for command, shown in (("Pause", "Paused by sup-1"), ("Resume", "Resumed by sup-1")):
        button(panel, command).click()
        expect(panel).to_contain_text(shown)
        assert desk.first("command-results", type=command.lower()).accepted
    act_as(page, "agent-4")
    expect(page.get_by_role("heading", name="Inbox")).to_be_visible()
    expect(page.get_by_role("link", name="Tools")).to_have_count(0)
