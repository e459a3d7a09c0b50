"""Policy: Cedar rules and tools' signatures, and the verdict that follows from them."""

from tidegate.core.policy.bundle import Bundle
from tidegate.core.policy.judge import Judgement, Policy
from tidegate.core.policy.limits import Counter

__all__ = ["Bundle", "Counter", "Judgement", "Policy"]
