"""What the browser tests share."""

CUSTOMER = {"id": "cust-17", "roles": ["customer"], "attributes": {"orders": ["1842"]}}
BOT = {"id": "bot-1", "roles": ["support", "agent"]}
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}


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


def act_as(page, principal_id):
    with page.expect_response("**/api/session?*"):
        page.get_by_label("Acting as").select_option(principal_id)


def row(page, text):
    return page.locator(".row", has_text=text)


def fill_refund(page, order_id, amount_cents):
    page.get_by_label("An operation").check()
    page.get_by_label("Tool").select_option("refund_order")
    arguments = f'{{"order_id": "{order_id}", "amount_cents": {amount_cents}}}'
    page.get_by_label("Arguments").fill(arguments)
