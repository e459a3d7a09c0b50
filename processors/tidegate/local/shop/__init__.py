"""The example desk's fictional shop: orders, refunds, a carrier, notes, and a ledger of it all."""

from tidegate.local.shop.store import Store
from tidegate.local.shop.web import create_app, serving

__all__ = ["Store", "create_app", "serving"]
