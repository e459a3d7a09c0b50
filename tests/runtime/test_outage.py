"""An outage of the real stages delays people's answers, and changes none."""

import time
from datetime import UTC, datetime

import pytest

from tests.support.pipeline import SUPERVISOR, SUPPORT, refund

TTL_SECONDS = 8


@pytest.mark.parametrize("down", ["every stage", "intake"])
def test_what_people_sent_in_time_is_honoured_after_an_outage(pipeline, shop, down):
    ttl = f"{TTL_SECONDS}s"
    pipeline.configure(timing={"approval_ttl": ttl, "review_ttl": ttl})
    stopped = [pipeline.start("intake", wait=False)]
    others = pipeline.start("router", "gateway", "dispatcher", wait=False)
    for worker in (*stopped, others):
        pipeline.until_ready(worker)
    if down == "every stage":
        stopped.append(others)
    pipeline.send(refund("timely", 25_000, "100001"), refund("late", 25_000, "100002"))
    pipeline.send({"request_id": "review", "principal": SUPPORT, "text": "Help"})
    waiting = {name: pipeline.pending(name) for name in ("timely", "late", "review")}
