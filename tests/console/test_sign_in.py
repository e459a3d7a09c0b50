"""Signing in by OpenID Connect, in Chromium against real Keycloak."""

import pytest
from anyio.from_thread import start_blocking_portal
from playwright.sync_api import expect

from tests.console.pages import button, held
from tests.support.keycloak import CONSOLE, PASSWORD
from tests.support.pipeline import refund
from tidegate.console import serve
from tidegate.settings import load_settings

pytestmark = [pytest.mark.browser, pytest.mark.heavy]


@pytest.fixture
def url(desk, keycloak):
    identity, console = keycloak.settings(mode="trusted"), {"sign_in": {"client_id": CONSOLE}}
    serving = serve(load_settings(desk.config, identity=identity, console=console), port=0)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(serving) as address:
        yield address


def sign_in(page, user):
    page.locator("#username").fill(user)
    page.locator("#password").fill(PASSWORD)
    page.keyboard.press("Enter")


def token_of(page):
    return page.evaluate("sessionStorage.token")


def test_a_link_leads_through_sign_in_to_its_item_and_the_sign_in_is_renewed(desk, visit, url):
    page = visit(held(desk, refund("linked", 10_500)), url=url)
    expect(page.locator("#username")).to_be_visible()
    assert "code_challenge_method=S256" in page.url
    sign_in(page, "sup-2")
    page.get_by_label("Note for staff").fill("Checked")
    assert "code=" not in page.url

    first = token_of(page)
    with page.expect_response("**/api/sign-in") as renewal:
        pass
    assert renewal.value.json()["access_token"] != first

    # The provider no longer takes the refresh token, as when a session has run out.
    page.evaluate("sessionStorage.renewal = JSON.stringify({refresh_token: 'ended', due: 0})")
    expect(page.get_by_role("alert")).to_have_text("Your sign-in has ended. Sign in again.")
    button(page, "Sign in").click()
    expect(page.get_by_label("Note for staff")).to_have_value("Checked")
    button(page, "Approve").click()
    expect(page.locator(".ending")).to_contain_text("Approved by sup-2")

    with page.expect_request("**/logout?*"):
        button(page, "Sign out").click()
    page.wait_for_url(f"{url}/")
    button(page, "Sign in").click()
    sign_in(page, "cust-17")
    expect(page.get_by_role("heading", name="All clear")).to_be_visible()


def test_an_answer_that_this_tab_did_not_ask_for_signs_nobody_in(visit, url):
    page = visit(url=url)
    expect(page.locator("#username")).to_be_visible()
    page.goto(f"{url}/?code=any&state=another")
    expect(page.get_by_role("alert")).to_have_text("That sign-in was not started in this tab.")
    assert token_of(page) is None
