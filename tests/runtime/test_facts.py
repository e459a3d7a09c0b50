"""The example desk's facts, on the real broker and the real shop."""

from collections import Counter

from tests.support.pipeline import Pipeline, refund


def test_ten_refunds_of_1000_at_once_against_4500_paid_release_four(
    bootstrap_servers, topic_prefix, tmp_path, shop
):
    with Pipeline(bootstrap_servers, topic_prefix, tmp_path, shop.url, facts=True) as pipeline:
        workers = [pipeline.start(wait=False) for _ in range(2)]
        for worker in workers:
            pipeline.until_ready(worker)
        # Ten requesters, so that both routers read the order while it shows no refund.
        agents = [{"id": f"agent-{number}", "roles": ["support"]} for number in range(10)]
        pipeline.send(*(refund(agent["id"], 1000, "1843", agent) for agent in agents))
        results = [pipeline.final(agent["id"]) for agent in agents]
    endings = Counter((result.status, result.reason and result.reason.code) for result in results)
    assert endings == {("completed", None): 4, ("denied", "forbidden"): 6}
    assert [row["amount_cents"] for row in shop.ledger("refund")] == [1000] * 4
