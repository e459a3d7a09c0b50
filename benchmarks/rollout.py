"""How long a stricter rule takes to hold on two workers under load.

    python benchmarks/rollout.py

It starts a broker, a shop and the workers itself. It exits 1 if that takes over 10 seconds, if a
request is lost, if a later call escapes the rule, or if `audit verify` fails.
"""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.support.broker import quick_broker
from tests.support.pipeline import Pipeline
from tests.support.rollout import roll_out
from tests.support.shop import FaultyShop

MOST_SECONDS = 10
PER_SECOND = 100


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with (
            quick_broker(folder / "broker") as broker,
            FaultyShop(folder / "shop") as shop,
            Pipeline(broker.bootstrap_servers, "rollout.", folder, shop.url, facts=True) as desk,
        ):
            for worker in [desk.start(wait=False) for _ in range(2)]:
                desk.until_ready(worker)
            rolled = roll_out(desk, PER_SECOND)
    lost = set(rolled.sent) - {result.request_id for result in rolled.results}
    escaped = [result for result in rolled.later if result.status == "completed"]
    print(f"In force on every task after {rolled.seconds:.1f} s.")
    print(f"{len(rolled.sent)} requests, {len(lost)} lost, {len(escaped)} past the new rule.")
    return int(rolled.seconds > MOST_SECONDS or bool(lost or escaped))


if __name__ == "__main__":
    sys.exit(main())
