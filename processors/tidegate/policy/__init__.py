"""Policy: Cedar rules and tools' signatures, and the verdict that follows from them."""

from tidegate.policy.bundle import Bundle
from tidegate.policy.judge import Judgement, Policy
from tidegate.policy.limits import Counter

__all__ = ["Bundle", "Counter", "Judgement", "Policy"]
