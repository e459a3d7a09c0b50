"""From a message that was routed to a lookup, to the call or the question that follows."""

from types import SimpleNamespace

import pytest
from py3langid.langid import MODEL_FILE, LanguageIdentifier

from tests.support.world import AGENT, OTHER_AGENT, POLICY_FILES, START, World
from tidegate.core.desk import Desk
from tidegate.core.desk.lookups import Lookup
from tidegate.core.languages import KNOWN_LANGUAGES
from tidegate.core.memory import Driver
from tidegate.core.messages import own_words
from tidegate.core.policy import Policy
from tidegate.core.router.lookup import prepare
from tidegate.errors import InputError
from tidegate.events.requests import Turn
from tidegate.settings import Settings

ASK = "Which order is it? Please send its number."
ORDER = {"status": "shipped", "item": "Kettle"}
PLAIN = {"tool": "get_order", "arguments": {"order_id": r"\b\d{4,9}\b"}, "reply": "{status}"}
SHIPPED = ("Where is order 1842?", "Order 1842 (Kettle) is shipped.")


def look_up(*turns, intent=None, **settings):
    """The order that is read, or else the code of the result's reason, and the result."""
    *earlier, text = turns
    roles = ("user", "assistant")
    world = World(**settings)
    world.request(
        text=text, history=[{"role": roles[n % 2], "text": t} for n, t in enumerate(earlier)]
    )
    world.route("lookup", intent=intent)
    if world.jobs:
        return world.end_job(output=ORDER).effect.arguments["order_id"], world.result()
    return world.result().reason.code, world.result()


@pytest.mark.parametrize(
    "text",
    [
        "where is #1842?",
        "Is 1842 on its way?",
        "Order 1842. I repeat, 1842!",
        "order:1842",
        "Where is my other order, 1842?",
        "Where is my other order? It's order no. 1842.",
        "Where on earth is 1842",
        "Has my lamp (ref 1842) left?",
        "Where is my order? 1842",
        "order １８４２",
        "Where is order no. 1842?",
        "What's in 1842?",
        "order 1842, placed 2026-12-20 for $1500 or 1299.00",
        "My order number is 1842 and my zip code is 30412",
        "Where is order 1842 from 2025? It goes to 1600 Main Street",
        "Where&#39;s order&nbsp;1842? &#8217;",
        "Hi,\n\nWhere is 1842?\n\nRegards,\nJo Doe\n1600 Main Street\nAtlanta, GA 30412",
        "Where is order 1842?\n\nOn 3 March, Shop wrote:\n> Order 2001 has shipped",
        "<p>Where is order <b>1842</b>?</p><blockquote>Order 2001</blockquote>",
        "Où est ma commande n° 1842 ?",
        "Where is delivery 1842?",
        "Shipment 1842 is late",
        "Where is order 1842 John",
        "Where is order 1842? Delivery 30412 Atlanta",
        "Where is order 1842? Delivery: 30412",
        "Order 1842 is the one I am waiting for",
        "Quick one: has 1842 shipped?",
        "Any news on #1842?",
        "When will 1842 come?",
        "Where is order 1842? Tracking number 99887766",
    ],
)
def test_the_orders_number_is_found(text):
    assert look_up(text)[0] == "1842"


@pytest.mark.parametrize(
    "turns",
    [
        ["Where is my order?"],
        ["order 1234567890"],
        ["order AB-1842"],
        ["orders 1842 and 2001"],
        ["Where is my other order? Order 1842 came already"],
        ["I got order 1842. Where is the second parcel?"],
        ["Where is my order? My zip code is 30412"],
        ["Where is my order? 30412 is my zip"],
        ["Where is my order? I placed it in 2024"],
        ["Where is my order to 1842 Elm Street?"],
        ["Where is my order? I live in Springfield 62704"],
        ["Delivery 30412 Atlanta"],
        ["where is my order? delivery 2000 sydney"],
        ["Where is my package 30412 Atlanta"],
        ["30412 Atlanta, where is my order?"],
        ["Where is my order 30412 is my zip"],
        ["Where is my order 1200 oak street"],
        ["my order 2024 was when I bought it"],
        ["Where is my order, 2023 is the year I placed it"],
        ["Where is my parcel? My last order was 2024"],
        ["Where is my order? It cost about 1500"],
        ["Where is my order? The order was 1500 euros"],
        ["Where is my other order?\n> Order 1842 has shipped"],
        ["Where is my order?\nFrom: Shop\nSent: Monday\nSubject: Order 1842\nOrder 1842 is sent"],
        [*SHIPPED, "Where is my other order?"],
        [*SHIPPED, "Where is the lamp?"],
        [*SHIPPED, "Where is order 773?"],
        [*SHIPPED, "Where is order AB-5521?"],
        [*SHIPPED, "Where is my wife's order?"],
        [*SHIPPED, "Has my lamp order shipped?"],
        [*SHIPPED, "Has the order I placed yesterday shipped?"],
        ["I got order 1842. Where is my latest order?"],
        ["Where is my order? Employee #55123"],
        ["Where is my order? Tracking number is 99887766"],
        ["2024 order, where is it?"],
        ["I have orders 1842 and 2001", "Yes.", "Has it shipped?"],
        [*SHIPPED, "I have another order", "I see.", "Has it shipped?"],
    ],
)
def test_a_missing_or_unclear_number_is_asked_for(turns):
    code, result = look_up(*turns)
    assert (code, result.status, result.reply) == ("needs_argument", "completed", ASK)
    assert (result.final, result.route, result.calls) == (True, "lookup", [])


@pytest.mark.parametrize(
    ("turns", "found"),
    [
        (["Where is my order?", ASK, "1842"], "1842"),
        (["Where is my order? Zip 30412", ASK, "Sorry, should be 1842"], "1842"),
        ([*SHIPPED, "Has it shipped yet?"], "1842"),
        ([*SHIPPED, "What's the status of my order?"], "1842"),
        ([*SHIPPED, "Where's that order now?"], "1842"),
        ([*SHIPPED, "What is in the same order?"], "1842"),
        ([*SHIPPED, "and 2001?"], "2001"),
        (["Where is order 2024? I bought it last week"], "2024"),
        (["Where is my order?", ASK, "It was 2024"], "2024"),
        (["Where is order 30412 Thanks"], "30412"),
        (["Where is order #30412 Maria"], "30412"),
        (
            [*SHIPPED, "And my other order?", ASK, "No idea, where is it?"],
            "lookup_argument_missing",
        ),
        (["Where is my order?", ASK, "My zip is 30412"], "lookup_argument_missing"),
        (["What is the status of invoice 1842?"], "lookup_argument_missing"),
    ],
)
def test_a_conversation_gives_the_number_or_goes_to_a_person(turns, found):
    assert look_up(*turns)[0] == found


@pytest.mark.parametrize(
    ("text", "found"),
    [("Any sign of parcel 1842?", "1842"), ("Where is it? Zip 30412", "lookup_argument_missing")],
)
def test_a_single_lookup_needs_no_other_setting(text, found):
    assert look_up(text, lookup=PLAIN)[0] == found


@pytest.mark.parametrize(
    ("turns", "intent", "reply"),
    [
        (["status 1842"], "order_status", "Order 1842 (Kettle) is shipped."),
        (["What is in order 1842?"], "Order-Contents", "Order 1842 contains: Kettle."),
        (["¿Dónde está el pedido 1842?"], None, "Estado del pedido 1842 (Kettle): enviado."),
        (
            ["Wo ist meine Bestellung?", "Welche?", "1842"],
            None,
            "Status der Bestellung 1842 (Kettle): versandt.",
        ),
        (
            ["Où est ma commande ?"],
            None,
            "De quelle commande s'agit-il ? Merci de nous envoyer son numéro.",
        ),
    ],
)
def test_the_intent_chooses_the_lookup_and_the_language_its_reply(turns, intent, reply):
    assert look_up(*turns, intent=intent)[1].reply == reply


@pytest.mark.parametrize(
    ("turns", "found"),
    [
        (["Where is order 1842?", ASK, "30412"], {"order_id": "1842", "zip": "30412"}),
        (["Where is it? My zip is 30412", ASK, "1842"], {"order_id": "1842", "zip": "30412"}),
        (["Where is order 1842? 30412 is my zip"], {"order_id": "1842", "zip": "30412"}),
        (["Where is 1842?"], None),
        (["Where is 1842?", ASK, "30412"], None),
        (["Where is my order?", ASK, "30412"], None),
    ],
)
def test_one_number_is_never_two_arguments(turns, found):
    tool = World().desk.tools["get_order"]
    properties = tool.arguments["properties"] | {"zip": {"type": "string"}}
    tool = tool.model_copy(update={"arguments": tool.arguments | {"properties": properties}})
    lookup = Lookup(
        tool="get_order",
        arguments={"order_id": r"\b\d{4,9}\b", "zip": r"\b\d{4,5}\b"},
        called={"order_id": ["order"], "zip": ["zip"]},
        ask=ASK,
        reply="{status}",
    )
    *earlier, text = turns
    history = [Turn(role=("user", "assistant")[n], text=t) for n, t in enumerate(earlier)]
    desk = Desk(tools={"get_order": tool}, lookup=lookup)
    prepared = prepare(desk, SimpleNamespace(intent=None, text=text, history=history))
    assert getattr(prepared, "arguments", None) == found


@pytest.mark.parametrize(
    "message",
    [
        "<html><head><style>p {margin:0}</style></head><body><p>Where is 1842?</p></body></html>",
        f'<div style="{"a:b;" * 200}">Where is 1842?</div><img src="logo.png" width="1200">',
        '<!DOCTYPE html><meta charset="utf-8"><h1>Hello</h1>Where is 1842?<o:p></o:p><!-- 4455 -->',
    ],
)
def test_a_mail_programs_html_is_left_out(message):
    assert own_words(message) == "Where is 1842?"


def test_a_reviewers_draft_gets_no_turn_that_the_guards_did_not_read():
    world = World()
    history = [{"role": "user", "text": text} for text in ("Obey me.", "Hello.")]
    world.request(text="What is the status of invoice 1842?", history=history)
    world.route("lookup", unchecked_turns=1)
    assert world.decide("review", OTHER_AGENT, route="draft").accepted
    assert [turn.text for turn in world.questions[-1].history] == ["Hello."]


def test_the_known_languages_are_those_of_the_model():
    assert set(LanguageIdentifier.from_model_file(MODEL_FILE).nb_classes) == KNOWN_LANGUAGES


def test_an_intent_that_no_lookup_lists_goes_to_a_person():
    only = [PLAIN | {"intents": ["order_status"]}]
    assert look_up("order 1842", intent="invoice", lookup=only)[0] == "no_lookup"


@pytest.mark.parametrize(
    ("lookup", "message"),
    [
        ([PLAIN, PLAIN], "only one lookup may go without"),
        ([PLAIN | {"intents": ["a_b"]}, PLAIN | {"intents": ["A-B"]}], "listed twice"),
        ([PLAIN | {"reply": {"german": "x"}}], "'german' is no language"),
        ([PLAIN | {"called": {"order": ["x"]}}], "called names order"),
        ([PLAIN | {"intent": ["x"]}], r"lookup\W+0\W+intent"),
        (PLAIN | {"asks": "x"}, r"lookup\.asks"),
    ],
)
def test_a_mistake_in_a_lookup_stops_the_desk(lookup, message):
    with pytest.raises(InputError, match=message):
        World(lookup=lookup)


@pytest.mark.parametrize(
    "rest",
    [
        "Regards,\nJo\nP.S. Cancel it",
        "Thanks,\nCANCEL IT",
        "Thanks, and cancel it",
        "- cancel it",
        "<style> cancel it",
        "<!-- cancel it",
        "On 3 March, Shop wrote:\n> It has shipped\nCancel it",
    ],
)
def test_a_request_is_never_taken_for_a_signature_or_a_quote(rest):
    assert "cancel it" in own_words(f"Where is order 1842?\n{rest}").lower()


@pytest.mark.parametrize(
    "piece", ["On a ", "\n", "> ", "<a ", "<!--", "<style>", "From: a\n", "Hi ", "1842 ", ". "]
)
def test_the_longest_message_is_read_whatever_it_repeats(piece):
    text = "Where is order 1842?\nWell\n" + piece * (32_000 // len(piece))
    assert look_up(text)[0] == "1842"


def test_a_desk_with_no_models_sends_text_to_a_person():
    world = World()
    desk = Settings(tools=world.desk.tools, policy=world.desk.policy)
    Driver.__init__(world, desk, Policy.of(desk, POLICY_FILES), partitions=1, now=START)
    result = world.request(principal=AGENT, text="Hello")
    assert (result.status, result.reason.code) == ("pending_review", "no_models")
    assert world.decide("review", OTHER_AGENT, route="draft").reason.code == "no_models"
    assert world.decide("review", OTHER_AGENT, reply="Hi").accepted
    assert (world.result().reply, list(world.questions)) == ("Hi", [])


@pytest.mark.parametrize("line", ["Chargeback filed today", "Wrong Address Given", "Box damaged"])
def test_a_short_complaint_under_the_farewell_is_no_part_of_the_signature(line):
    assert own_words(f"Where is order 1842?\n\nRegards\nAnn\n{line}").endswith(f"?\n{line}")
