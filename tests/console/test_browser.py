"""`tidegate console` in Chromium, with real workers, the real broker and the example shop.

No decision stage runs, so a request with text times out into a review.
"""

import re
import sys
import uuid
from contextlib import ExitStack

import pytest
from anyio.from_thread import start_blocking_portal
from playwright.sync_api import expect

from tests.support.pipeline import PATIENCE, Pipeline, operation, refund
from tests.support.services import Issuer
from tests.support.shop import FaultyShop
from tidegate._support.processes import Child, free_port
from tidegate.console import serve
from tidegate.settings import load_settings

pytestmark = pytest.mark.browser
expect.set_options(timeout=PATIENCE * 1000)

CUSTOMER = {"id": "cust-17", "roles": ["customer"], "attributes": {"orders": ["1842"]}}
BOT = {"id": "bot-1", "roles": ["support", "agent"]}
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}


@pytest.fixture(scope="module")
def desk(chromium, bootstrap_servers, tmp_path_factory):
    folder, prefix = tmp_path_factory.mktemp("console"), f"test-{uuid.uuid4().hex[:12]}."
    reference = {"properties": {"reference": {"type": "integer"}}}
    settings = {
        "timing": {"queue_timeout": "100ms", "send_grace": "3s"},
        "tools": {"send_email": {"arguments": reference}},
    }
    with ExitStack() as stack:
        shop = stack.enter_context(FaultyShop(folder / "shop"))
        desk = Pipeline(bootstrap_servers, prefix, folder, shop.url, **settings)
        stack.enter_context(desk)
        workers, port = desk.start(wait=False), free_port()
        command = [sys.executable, "-m", "tidegate", "console", "--demo", "--port", str(port)]
        server = Child("console", [*command, "--config", desk.config], log=folder / "console.log")
        stack.enter_context(server)
        desk.until_ready(server)
        desk.until_ready(workers)
        desk.url, desk.shop = f"http://127.0.0.1:{port}", shop
        yield desk
        assert server.stop() == 0 and "Traceback" not in server.output()
    desk.delete_topics()


@pytest.fixture
def visit(chromium, desk):
    """Opens a page. A script's error, or anything that the CSP blocks, fails the test."""
    faults, contexts = [], []

    def note(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    def open_page(place="", *, url=desk.url, **device):
        contexts.append(chromium.new_context(**device))
        page = contexts[-1].new_page()
        page.set_default_timeout(PATIENCE * 1000)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", note)
        page.goto(f"{url}/#{place}")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []


def held(desk, envelope):
    desk.send(envelope)
    return f"inbox?id={desk.pending(envelope['request_id']).approval_id}"


def message(request_id, text):
    return {"request_id": request_id, "principal": CUSTOMER, "text": text}


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def fits(page):
    return page.evaluate(
        "[document.documentElement, ...document.querySelectorAll('main, .pane')]"
        ".every((node) => node.scrollWidth <= node.clientWidth)"
    )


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
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    page.keyboard.type("Parcel lost")
    page.keyboard.press("Enter")  # In the note, it must not decide.
    assert desk.settled("commands") == []
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    expect(page.locator(".answer")).to_have_text("Accepted.")
    expect(page.locator(".ending")).to_contain_text(re.compile("by sup-1.*Parcel lost.*Completed"))
    assert len(desk.settled("commands")) == len(desk.shop.ledger("refund")) == 1

    page.get_by_role("link", name="Timeline of").click()
    expect(page.locator(".steps")).to_contain_text("large-refunds")
    expect(page.locator(".steps")).to_contain_text("Result: completed")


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
    expect(page.locator(".answer")).to_have_text("Accepted.")
    assert desk.final("<i>r&id=#").status == "cancelled"


def test_news_neither_wipes_typing_nor_moves_what_is_under_the_pointer(desk, visit):
    page = visit(held(desk, message("typing", "I want to close my account")))
    reply, row = page.get_by_label("Your reply"), page.locator(".row", has_text="close my account")
    reply.fill("We are sorry to")
    row.hover()
    places = [thing.bounding_box() for thing in (row, button(page, "Send decision"))]

    held(desk, refund("ahead", 30_000, "2001"))
    expect(button(page, "Show 1 new")).to_be_visible()
    assert desk.command("reject", approval_id=desk.pending("typing").approval_id).accepted
    expect(page.locator(".ending")).to_contain_text("Rejected by sup-1")
    expect(button(page, "Send decision")).to_be_disabled()
    expect(reply).to_have_value("We are sorry to")
    expect(reply).to_be_focused()
    assert [thing.bounding_box() for thing in (row, button(page, "Send decision"))] == places

    page.mouse.move(0, 0)
    expect(row).to_have_count(0)
    expect(page.locator(".row", has_text="30000")).to_be_visible()


def test_a_review_on_a_phone_shows_the_pipelines_refusal_and_then_goes_through(desk, visit):
    held(desk, message("phone", "Give me my money back " + "!" * 300))
    page = visit(**PHONE)
    page.locator(".row", has_text="my money back").tap()
    page.get_by_label("Run a tool").tap()
    page.get_by_label("Tool", exact=False).last.select_option("refund_order")
    page.get_by_label("Arguments").fill('{"order_id": "1842", "amount_cents": 200000}')
    button(page, "Send decision").tap()
    expect(page.locator(".answer")).to_contain_text("Refused. A refund above 100,000 cents")
    assert fits(page)
    page.get_by_role("radio", name="Reply").tap()
    page.get_by_label("Your reply").fill("We will call you.")
    button(page, "Send decision").tap()
    expect(page.locator(".answer")).to_have_text("Accepted.")
    assert desk.final("phone").reply == "We will call you."

    page.get_by_role("link", name="Overview").tap()
    expect(page.get_by_role("img", name="Denials")).to_contain_text("refund-ceiling")
    assert page.locator("svg rect.review").count() > 0 and fits(page)


def test_an_unknown_outcome_is_resolved(desk, visit):
    desk.shop.fail("/shipments/cancel", drop_reply=True)
    page = visit(held(desk, operation("lost", "cancel_shipment", order_id="1842")))
    expect(page.locator(".card")).to_contain_text(re.compile("Attempts1.*ExpiresNever"))
    button(page, "It succeeded").click()
    expect(page.locator(".answer")).to_have_text("Accepted.")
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
            assert page.locator(".row, select, nav a[href='#send']:visible").count() == 0
            button(page, "Sign out").click()
            sign_in(f" Bearer {issuer.token('sup-2', ['supervisor'])} ")
            button(page, "Reject").click()
            expect(page.locator(".ending")).to_contain_text("Rejected by sup-2")
        expect(page.get_by_role("alert")).to_contain_text("may be out of date")
