"""The only wiring: from settings to a running stage.

A stage's modules are imported when it is built, so that a process carries only its own.
"""

import gc
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tidegate.core.desk import Desk
from tidegate.core.policy import Policy
from tidegate.core.stage import Stage
from tidegate.errors import InputError
from tidegate.events.codec import Codec
from tidegate.kafka.catalogue import AUTHORITY_STAGES, STAGES
from tidegate.kafka.cluster import Cluster
from tidegate.kafka.deployment import version_for_worker
from tidegate.kafka.registry import build_codec
from tidegate.runtime.loop import CommitLoop
from tidegate.runtime.observer import Observer
from tidegate.runtime.pace import rest_seconds
from tidegate.runtime.rollout import Rollout
from tidegate.runtime.supervisor import on_stop_signals
from tidegate.settings import Settings, load_policy
from tidegate.telemetry.lag import group_lag
from tidegate.telemetry.monitor import Monitor, monitored

if TYPE_CHECKING:
    from tidegate.core.intake import BeginTrace
    from tidegate.models.draft import Serve

__all__ = ["STAGES", "build_loop", "build_stage", "run_stage"]


def build_stage(
    settings: Settings, name: str, codec: Codec, begin_trace: "BeginTrace | None" = None
) -> Stage:
    match name:
        case "intake":
            from tidegate.core.intake import Intake, default_trace
            from tidegate.identity import build_authenticator

            authenticate = build_authenticator(settings)
            return Intake(settings, codec, authenticate, begin_trace or default_trace)
        case "router" | "gateway":
            return _judging_stage(name)(settings, load_policy(settings))
        case "dispatcher":
            from tidegate.core.dispatcher import Dispatcher

            return Dispatcher(settings)
    raise InputError(f"{name!r} is not one of {', '.join(AUTHORITY_STAGES)}.")


def _judging_stage(name: str) -> Callable[[Desk, Policy], Stage]:
    if name == "router":
        from tidegate.core.router import Router

        return Router
    from tidegate.core.gateway import Gateway

    return Gateway


def build_loop(
    settings: Settings,
    name: str,
    *,
    ready: Callable[[], None] | None = None,
    observer: Observer | None = None,
    begin_trace: "BeginTrace | None" = None,
    skip_lost_input: bool = False,
    loop_type: type[CommitLoop] = CommitLoop,
) -> CommitLoop:
    """The commit loop of an authority stage, not yet running."""
    codec = build_codec(settings, version_for_worker(settings, name))
    for_jobs: dict[str, Any] = {}
    if name == "dispatcher":
        from tidegate.adapters.runner import JobRunner
        from tidegate.core.dispatcher import Dispatcher

        runner = JobRunner(
            settings.tools, output_bytes=settings.limits.output_bytes, base_dir=settings.base_dir
        )
        for_jobs = {"runner": runner, "draining_stage": Dispatcher(settings, draining=True)}
    judges = name in ("router", "gateway")
    rollout = Rollout(settings, name, codec, _judging_stage(name)) if judges else None
    return loop_type(
        settings,
        rollout.stage if rollout else build_stage(settings, name, codec, begin_trace),
        codec,
        observer=observer,
        on_ready=ready,
        skip_lost_input=skip_lost_input,
        rest=rest_seconds if name == "intake" else None,
        rollout=rollout,
        **for_jobs,
    )


def run_stage(
    settings: Settings,
    name: str,
    *,
    ready: Callable[[], None] = lambda: None,
    serve: "Serve | None" = None,
    skip_lost_input: bool = False,
) -> None:
    """Run one stage in this process until SIGTERM or SIGINT, then drain it.

    `serve` starts an embedded chat model for the draft stage, and gives its base URL.
    """
    with monitored(settings, name) as monitor:
        _run_stage(settings, name, monitor, ready, serve, skip_lost_input)


def _run_stage(
    settings: Settings,
    name: str,
    monitor: Monitor,
    ready: Callable[[], None],
    serve: "Serve | None",
    skip_lost_input: bool,
) -> None:
    if name in AUTHORITY_STAGES:
        loop = build_loop(
            settings,
            name,
            ready=ready,
            observer=monitor,
            begin_trace=monitor.begin_trace,
            skip_lost_input=skip_lost_input,
        )
        if rollout := loop.rollout:
            monitor.policy_is_refused = lambda: rollout.watch.refusal is not None
        _spare_the_collector()
        with on_stop_signals(loop.stop):
            loop.run()
        return

    import uvloop

    from tidegate.models import build_decision_worker, build_draft_worker
    from tidegate.runtime.faust import host

    is_draft = name == "draft"
    worker = (
        build_draft_worker(settings, serve=serve) if is_draft else build_decision_worker(settings)
    )
    _spare_the_collector()
    monitor.read_lag = group_lag(lambda: Cluster(settings, name), name)
    uvloop.run(
        host(
            settings,
            worker,
            ready=ready,
            on_answer=monitor.on_answer,
            on_beat=monitor.on_beat,
            on_phase=lambda phase: monitor.changed(phase, ()),
        )
    )


def _spare_the_collector() -> None:
    """What start-up made lives for ever, and a batch's objects all die with its commit."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
