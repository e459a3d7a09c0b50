"""A router's or gateway's policy while it runs: the first one, later ones, and being behind."""

import logging
import time
from collections.abc import Callable

from tidegate.core.desk import Desk
from tidegate.core.features import desk_problem
from tidegate.core.policy import Policy
from tidegate.core.stage import Stage
from tidegate.errors import InputError
from tidegate.events.codec import Codec
from tidegate.kafka.cluster import Cluster
from tidegate.kafka.policies import Register
from tidegate.settings import Settings, load_policy
from tidegate.settings.watching import REMINDER_SECONDS, PolicyWatch, require_whole

__all__ = ["Rollout"]

log = logging.getLogger("tidegate.policy")


class Rollout:
    """Making one claims the policy's version, and raises if the deployment must not run it."""

    def __init__(
        self, settings: Settings, name: str, codec: Codec, build: Callable[[Desk, Policy], Stage]
    ) -> None:
        self._name = name
        self._codec = codec
        self._build = build
        self._remind_at = 0.0
        policy, register = load_policy(settings), self._register(settings)
        history = register.read()
        self._needed = history.newest
        if policy.version >= self._needed:
            if history.claims and policy.version not in history.claims:
                # Or a crash would bring in the very edit that the running workers refuse.
                require_whole(settings, policy)
            policy = register.claim(policy, history)
        self.watch = PolicyWatch(settings, policy, self._admit)
        self._edition = self.watch.current
        self.stage = build(settings, policy)

    def newer_stage(self) -> Stage | None:
        """The stage under a policy that has been taken up since the last call, if one has."""
        if (edition := self.watch.current) is self._edition:
            return None
        self._edition, self.stage = edition, self._build(edition.settings, edition.policy)
        return self.stage

    def wait_for(self, version: int) -> None:
        self._needed, self._remind_at = version, 0.0

    def is_behind(self) -> bool:
        """It says so in the log, once a minute."""
        version = self._edition.policy.version
        if version < self._needed and time.monotonic() >= self._remind_at:
            self._remind_at = time.monotonic() + REMINDER_SECONDS
            log.warning(
                "Policy version %d is in force, and this worker holds %d. It takes no task until "
                "its copy arrives. To roll back, publish the old rules under a higher version.",
                self._needed,
                version,
            )
        return version < self._needed

    def _admit(self, settings: Settings, policy: Policy) -> Policy:
        if problem := desk_problem(settings, policy, self._codec.version):
            raise InputError(problem)
        register = self._register(settings)
        return register.claim(policy, register.read())

    def _register(self, settings: Settings) -> Register:
        return Register(Cluster(settings, self._name), self._codec, self._name)
