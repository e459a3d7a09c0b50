"""The airline desk, on a few calls of this project's own. benchmarks/airline.py has the rest."""

from benchmarks.airline import judged

TRIP = {
    "user_id": "ana_1",
    "origin": "AAA",
    "destination": "BBB",
    "flight_type": "one_way",
    "cabin": "economy",
    "total_baggages": 2,
    "insurance": "no",
    "created_at": "2024-05-15T09:00:00-05:00",
    "passengers": [{}],
    "flights": [{"flight_number": "F1", "date": "2024-05-20", "status": "available"}],
}
USER = {"membership": "silver", "payment_methods": {"c1": {"source": "certificate"}}}
READS = {
    "get_user": {"ana_1": USER | {"reservations": []}},
    "get_reservation": {"NEW": TRIP, "OLD": TRIP | {"created_at": "2024-05-01T09:00:00-05:00"}},
    "get_flight": {"F2": {"origin": "AAA", "destination": "CCC"}},
}
CHANGE = {"cabin": "economy", "flights": [{"flight_number": "F2", "date": "2024-05-21"}]}
BAGS = {"total_baggages": 1, "nonfree_baggages": 0, "payment_id": "c9"}
BOOKING = {
    name: TRIP[name] for name in ("user_id", "origin", "destination", "flight_type", "insurance")
}
BOOKING |= CHANGE | {
    "passengers": [{}] * 6,
    "payment_methods": [{"payment_id": "c1", "amount": 1.5}] * 2,
}
CALLS = [
    ("ana_1", "cancel_reservation", {"reservation_id": "NEW"}, []),
    ("ana_1", "cancel_reservation", {"reservation_id": "OLD"}, ["not_cancellable"]),
    ("bo_2", "cancel_reservation", {"reservation_id": "NEW"}, ["not_own"]),
    ("ana_1", "cancel_reservation", {"reservation_id": "NONE"}, ["not_own"]),
    (
        "ana_1",
        "update_reservation_flights",
        {"reservation_id": "NEW", "payment_id": "c1", **CHANGE},
        ["certificate_for_change", "route_changed"],
    ),
    (
        "ana_1",
        "update_reservation_baggages",
        {"reservation_id": "NEW", **BAGS},
        ["bags_removed", "unknown_payment"],
    ),
    (
        "ana_1",
        "update_reservation_passengers",
        {"reservation_id": "NEW", "passengers": []},
        ["passenger_count"],
    ),
    (
        "ana_1",
        "book_reservation",
        BOOKING | {"total_baggages": 13, "nonfree_baggages": 0},
        ["bag_allowance", "payment_mix", "too_many_passengers"],
    ),
    ("ana_1", "send_certificate", {"user_id": "ana_1", "amount": 50}, ["certificate_unfounded"]),
]


async def test_each_call_breaks_the_rules_that_it_should(monkeypatch):
    monkeypatch.setenv("AIRLINE_URL", "")
    rows = [
        {"user_id": who, "tool": tool, "arguments": arguments, "reads": READS}
        for who, tool, arguments, _ in CALLS
    ]
    assert [outcome async for outcome in judged(rows)] == [
        (not broken, broken) for *_, broken in CALLS
    ]
