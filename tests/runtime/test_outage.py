"""An outage of the real stages delays people's answers, and changes none."""

import time

from tests.support.pipeline import SUPERVISOR, SUPPORT, refund

# No model stage runs, so text goes to a person.
TIMING = {"approval_ttl": "18s", "review_ttl": "18s", "queue_timeout": "100ms"}


def test_what_people_sent_in_time_is_honoured_after_an_outage(pipeline, shop):
    def answer(name, type, **fields):
        command = {"command_id": name, "type": type, "principal": SUPERVISOR, **fields}
        pipeline.publish("commands", command | {"approval_id": waiting[name].approval_id})

    pipeline.configure(timing=TIMING)
    intake = pipeline.start("intake", wait=False)
    others = pipeline.start("router", "gateway", "dispatcher")
    pipeline.until_ready(intake)
    pipeline.send({"request_id": "review", "principal": SUPPORT, "text": "Help"})
    names = ("timely", "late", "ignored")
    pipeline.send(*(refund(name, 25_000, str(100_000 + n)) for n, name in enumerate(names)))
    waiting = {name: pipeline.pending(name) for name in ("review", *names)}

    # First the router runs without intake, and then it starts again with its timers overdue.
    pipeline.kill(intake)
    answer("timely", "approve")
    answer("review", "review", reply="Here is help.")
    time.sleep(max(each.expires_at.timestamp() for each in waiting.values()) + 2 - time.time())
    answer("late", "approve")
    assert pipeline.stop(others) == 0
    pipeline.start()

    assert {name: pipeline.final(name).status for name in waiting} == {
        "review": "completed",
        "timely": "completed",
        "late": "expired",
        "ignored": "expired",
    }
    assert pipeline.final("review").reply == "Here is help."
    assert not pipeline.first("command-results", command_id="late").accepted
    assert [row["order_id"] for row in shop.ledger()] == ["100000"]
