"""A request stopped in each place where format 1 could store one, and how it goes on from there.

`format-1-requests.json` holds what the first release's router stored for each scene. It was written
by running this file with that release's `processors` and root folders on PYTHONPATH.
"""

import json

from tests.support.world import AGENT, SUPERVISOR, World, cancel_shipment, refund

READ = {"tool": "get_order", "arguments": {"order_id": "1842"}}


def reaches_only_the_router(world, kind, who, **fields):
    world.post("commands", command_id="last", type=kind, principal=who, **fields)
    for _ in ("intake", "router"):
        world.deliver(world.pending.popleft())


def awaiting_route(world):
    world.request(text="Where is order 1842?")
    yield
    world.route("review")


def awaiting_review(world):
    world.request(text="Refund it")
    world.route("review")
    yield
    world.decide("review", SUPERVISOR, reply="Which order?")


def looking_up(world):
    world.request(text="Where is order 1842?")
    world.route("lookup")
    yield
    world.end_job(output={"order_id": "1842", "status": "shipped", "item": "kettle"})


def reading_for_a_draft(world):
    world.request(text="Write an apology")
    world.route("draft")
    world.draft(READ, READ)
    yield
    world.end_job(), world.end_job()
    world.draft(reply="We are sorry.")


def cancelled_too_late(world):
    world.request(text="Write an apology")
    world.route("draft")
    world.draft(READ, READ)
    world.command("cancel", AGENT, request_id="r")
    yield
    world.end_job()


def cancelling(world):
    world.command("pause", SUPERVISOR, tool="cancel_shipment")
    world.request(operation=cancel_shipment())
    reaches_only_the_router(world, "cancel", AGENT, request_id="r")
    yield
    world.run()


def held(world):
    world.request(operation=refund(25_000))
    yield
    world.decide("approve", SUPERVISOR)
    world.end_job()


def approving(world):
    world.request(operation=refund(25_000))
    reaches_only_the_router(world, "approve", SUPERVISOR, approval_id=world.approval().approval_id)
    yield
    world.run()
    world.end_job()


def resolving(world):
    world.request(operation=cancel_shipment())
    world.jobs.clear()
    world.wait(minutes=1)
    unknown = world.approval().approval_id
    reaches_only_the_router(world, "resolve", SUPERVISOR, approval_id=unknown, outcome="succeeded")
    yield
    world.run()


def final(world):
    world.request(operation=cancel_shipment())
    world.end_job()
    yield
    world.request(operation=cancel_shipment())


SCENES = [
    *(awaiting_route, awaiting_review, looking_up, reading_for_a_draft, cancelled_too_late),
    *(cancelling, held, approving, resolving, final),
]


def stored_request(world):
    """The one request's key, and the task's values that hold it."""
    (found,) = (
        (key, state.values)
        for state in world.states.values()
        for key in state.values
        if key.startswith("request:")
    )
    return found


if __name__ == "__main__":
    stored = {}
    for scene in SCENES:
        next(scene(world := World()))
        key, values = stored_request(world)
        stored[scene.__name__] = values[key].value.decode()
    print(json.dumps(stored, indent=1))
