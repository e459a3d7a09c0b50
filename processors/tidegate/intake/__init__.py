"""The first stage: decode, establish identity, enforce input limits and re-key."""

from tidegate.intake.claims import Authenticate, trust_claim
from tidegate.intake.stage import Intake
from tidegate.intake.traces import BeginTrace, carried_trace, default_trace

__all__ = ["Authenticate", "BeginTrace", "Intake", "carried_trace", "default_trace", "trust_claim"]
