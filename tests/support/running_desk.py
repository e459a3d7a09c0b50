"""The example desk with its authority stages and its shop, for a whole module to share."""

import uuid
from contextlib import contextmanager

from tests.support.pipeline import QUICK_CARRIER, Pipeline
from tests.support.shop import FaultyShop


@contextmanager
def running_desk(bootstrap_servers, directory, **desk):
    """A started `Pipeline`, with its `shop`. No model stage runs, so text goes to review."""
    prefix = f"test-{uuid.uuid4().hex[:12]}."
    desk |= {"timing": {"queue_timeout": "200ms", "send_grace": "2s"}, "tools": QUICK_CARRIER}
    with (
        FaultyShop(directory / "shop") as shop,
        Pipeline(bootstrap_servers, prefix, directory, shop.url, **desk) as pipeline,
    ):
        pipeline.shop = shop
        pipeline.start()
        yield pipeline
    pipeline.delete_topics()


def refunds(desk, order_id):
    rows = desk.shop.ledger("refund")
    return [row["amount_cents"] for row in rows if row["order_id"] == order_id]
