"""The first stage: decode, establish identity, enforce input limits and re-key."""

from tidegate.core.intake.claims import Authenticate, trust_claim
from tidegate.core.intake.stage import Intake
from tidegate.core.intake.traces import BeginTrace, carried_trace, default_trace

__all__ = ["Authenticate", "BeginTrace", "Intake", "carried_trace", "default_trace", "trust_claim"]
