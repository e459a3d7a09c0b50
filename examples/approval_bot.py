"""A bot that approves held refunds up to a ceiling, and leaves all else to people.

It keeps no state: it rebuilds its inbox from `approvals` at each start. It has no power of its
own either, since the gateway judges its approval as it would a person's.
"""

import argparse
import os
from contextlib import suppress

from tidegate.client import Client, Inbox
from tidegate.events import Approval

BOT = {"id": "approval-bot", "roles": ["supervisor"]}


def is_routine(approval: Approval, ceiling: int) -> bool:
    return (
        (approval.kind, approval.state, approval.tool) == ("tool_call", "pending", "refund_order")
        # Naming the rule keeps a model's proposal, and any rule added later, for a person.
        and [rule.id for rule in approval.rules] == ["large-refunds"]
        and approval.arguments is not None
        and approval.arguments["amount_cents"] <= ceiling
    )


def consider(client: Client, approval: Approval, ceiling: int) -> None:
    if not is_routine(approval, ceiling):
        return
    answer = client.command(
        {
            # With the same id each time, a repeat after a crash gets the first answer.
            "command_id": f"bot-{approval.approval_id}",
            "type": "approve",
            "approval_id": approval.approval_id,
            "principal": BOT,
            "note": f"At most {ceiling} cents.",
        }
    )
    news = "approved" if answer.accepted else f"not accepted ({answer.reason})"
    print(f"{approval.request_id!r}: {news}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ceiling", type=int, default=15_000, help="in cents, for each refund")
    ceiling = parser.parse_args().ceiling
    with Client(token=os.environ.get("TIDEGATE_TOKEN")) as client, client.approvals() as feed:
        # An old snapshot may say pending of what a later one closes, so read them all first.
        inbox = Inbox()
        while batch := feed.catch_up():
            for record in batch:
                inbox.apply(record)
        for approval in inbox.pending():
            consider(client, approval, ceiling)
        print("ready", flush=True)
        for record in feed:
            if record.event is not None:
                consider(client, record.event, ceiling)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
