from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.jobs import running, tool
from tidegate.core.desk.urls import UnfitValueError, UrlTemplate
from tidegate.errors import InputError

URL = "https://shop.example"


@pytest.mark.parametrize(
    ("adapter", "message"),
    [
        ({"url": "shop.example/refunds"}, "must start with http"),
        ({"url": URL + "/{order_id"}, "brace"),
        ({"url": URL + "/{order}"}, "{order}, which is not a required argument"),
        ({"url": URL + "/{tenant}"}, "no argument may have that name"),
        ({"url": URL + "{order_id}"}, "only {tenant} in its host"),
        ({"url": "https://shop.{tenant}/"}, "only {tenant} in its host"),
        ({"url": "https://me:s3cret@shop.example"}, "no password"),
        ({"url": URL + ":s3cret"}, "valid port"),
        ({"ask": {"url": URL + "/{order_id}"}}, "must use {dedup_key}"),
        ({"ask": {"url": URL + "/{dedup_key}", "failed": [404]}}, "404 has two meanings"),
        ({"statuses": {"retry": [200]}}, "200 has two meanings"),
        ({"secret_headers": {"Authorization": "Bearer s3cret"}}, "name of an environment"),
        ({"headers": {"idempotency-key": "fixed"}}, "set twice"),
        ({"headers": {"Content-Length": "1"}}, "sets itself"),
        ({"kind": "mcp", "url": URL + "/{tenant}"}, "no placeholders"),
        ({"kind": "mcp", "secret_env": ["TOKEN"]}, "secret_env with command"),
        ({"kind": "mcp", "key_argument": "order_id"}, "filled by Tidegate"),
    ],
)
def test_a_bad_declaration_is_refused_with_its_cause(adapter, message):
    with pytest.raises((ValueError, InputError)) as refusal:
        running(tool({"kind": "rest", "url": URL} | adapter, "order_id", "tenant"))
    assert message in str(refusal.value)
    assert "s3cret" not in str(refusal.value)


@given(st.text(min_size=1) | st.text("./\\%2e?#&;=a", min_size=1))
def test_any_text_arrives_whole_or_is_refused_for_its_dots(text):
    try:
        url = urlsplit(UrlTemplate(URL + "/a/{x}/b?q={x}").fill({"x": text}))
    except UnfitValueError:
        assert "." in text
        return
    assert (url.netloc, url.fragment, parse_qs(url.query)) == ("shop.example", "", {"q": [text]})
    assert [unquote(segment) for segment in url.path.split("/")] == ["", "a", text, "b"]


def test_a_tenant_is_one_label_of_a_host():
    template = UrlTemplate("https://{tenant}.shop.example/orders")
    assert template.fill({"tenant": "acme-2"}) == "https://acme-2.shop.example/orders"
    for tenant in (None, "a.b", "a/", "a@b", "ACME", "a\n"):
        with pytest.raises(UnfitValueError):
            template.fill({"tenant": tenant})
