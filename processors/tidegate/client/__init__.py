"""Send requests and commands to Tidegate, and read what comes back.

with Client() as client:
    result = client.request({"request_id": "r-1", "text": "Hello", "principal": {"id": "c-1"}})
"""

from tidegate.client.asynchronous import AsyncClient
from tidegate.client.blocking import Client, Feed
from tidegate.client.errors import BrokerError, WaitTimeoutError
from tidegate.client.feed import AsyncFeed, Record
from tidegate.client.inbox import Inbox

__all__ = [
    "AsyncClient",
    "AsyncFeed",
    "BrokerError",
    "Client",
    "Feed",
    "Inbox",
    "Record",
    "WaitTimeoutError",
]
