"""A service behind the event tool `send_email`. Each authorized email is queued exactly once.

Tidegate publishes an effect once, but a reader sees it again after a crash or a rewind. So the
dedup key is stored in the same database transaction as the work. Here the work is a row in a mail
queue. Work that no transaction covers must pass the key on, to a target that honours keys.
"""

import argparse
import sqlite3
from contextlib import closing, suppress

from tidegate.client import Client
from tidegate.events import Effect


def queue_email(database: sqlite3.Connection, effect: Effect) -> bool:
    """Whether the effect was new."""
    with database:
        added = database.execute(
            "INSERT INTO mail_queue VALUES (?, ?, ?) ON CONFLICT (dedup_key) DO NOTHING",
            (effect.dedup_key, effect.arguments["order_id"], effect.arguments["body"]),
        )
    return added.rowcount == 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", default="mail.sqlite")
    parser.add_argument("--once", action="store_true", help="stop at the end of the topic")
    options = parser.parse_args()
    with (
        closing(sqlite3.connect(options.database)) as database,
        Client() as client,
        client.follow("effects.send_email", from_start=True, until_end=options.once) as feed,
    ):
        database.execute(
            "CREATE TABLE IF NOT EXISTS mail_queue (dedup_key PRIMARY KEY, order_id, body)"
        )
        for record in feed:
            if (effect := record.event) is None:
                # To pass over it would lose an email that Tidegate has reported as sent.
                raise SystemExit(f"Record {record.partition}:{record.offset}: {record.problem}")
            news = "queued" if queue_email(database, effect) else "seen before"
            print(f"{effect.dedup_key}: {news}", flush=True)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
