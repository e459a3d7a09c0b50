"""The authority stages' spans: one for each audit entry of a committed step.

They name no request, person or tenant, since users choose those ids. A result has its `trace_id`.
"""

from collections.abc import Sequence
from datetime import datetime

from tidegate.core.intake.traces import carried_trace
from tidegate.core.stage import Received, Step
from tidegate.events import audit
from tidegate.events.admitted import AdmittedCommand
from tidegate.events.calls import Effect, Outcome
from tidegate.telemetry import names
from tidegate.telemetry.labels import Labels
from tidegate.telemetry.steps import Taken, dead_letter_code, seconds_waited
from tidegate.telemetry.traces import Attributes, Times, Traces, is_sampled


class StepSpans:
    def __init__(self, traces: Traces, stage: str, labels: Labels, topic_prefix: str) -> None:
        self._traces = traces
        self._is_dispatcher = stage == "dispatcher"
        self._labels = labels
        self._prefix = topic_prefix

    def committed(self, steps: Sequence[Taken]) -> None:
        for event, step, started, ended in steps:
            trace, times = step.trace, (started, ended)
            if self._is_dispatcher:
                self._deliveries(step, times)
                continue
            if type(event) is AdmittedCommand and trace:
                self._command(event, trace, times)
            if trace and is_sampled(trace):
                if type(event) is Received:
                    self._received(event, step, trace, ended)
                for entry in step.entries:
                    self._entry(step, entry, trace, times)

    def _received(self, received: Received, step: Step, trace: str, ended: int) -> None:
        source = received.source
        attributes = {
            names.MESSAGING_SYSTEM: "kafka",
            names.MESSAGING_OPERATION: "process",
            names.MESSAGING_TOPIC: self._prefix + source.topic,
            names.MESSAGING_PARTITION: str(source.partition),
            names.KAFKA_OFFSET: source.offset,
            names.ERROR_TYPE: self._labels.code(dead_letter_code(step)),
        }
        name, times = f"process {source.topic}", (_nanoseconds(source.at), ended)
        self._traces.first_span(trace, carried_trace(received), name, times, attributes)

    def _command(self, admitted: AdmittedCommand, trace: str, times: Times) -> None:
        """The step has moved to the request's trace if the command found an open request."""
        kind, own = admitted.command.type, admitted.trace
        name, attributes = f"command {kind}", {names.COMMAND_TYPE: kind}
        self._traces.span(own, name, times, attributes, link=None if trace == own else trace)
        if trace != own:
            self._traces.span(trace, name, times, attributes, link=own)

    def _deliveries(self, step: Step, times: Times) -> None:
        """A freed slot starts other requests' effects, so each entry finds its own trace."""
        if not step.entries:
            return
        traces = {job.effect.audit_key: job.effect.traceparent for job in step.jobs}
        for record in step.records:
            if type(event := record.event) is Outcome:
                traces[event.audit_key or event.dedup_key] = event.trace
            elif type(event) is Effect:
                traces[event.audit_key] = event.traceparent
        for entry in step.entries:
            if is_sampled(trace := traces.get(getattr(entry, "dedup_key", ""), "")):
                self._entry(step, entry, trace, times)

    def _entry(self, step: Step, entry: audit.Entry, trace: str, times: Times) -> None:
        if (described := self._describe(entry)) is None:
            return
        name, attributes = described
        started, ended = times
        if isinstance(entry, audit.ResultEntry):
            started = _nanoseconds(entry.received_at)
        elif isinstance(entry, audit.ApprovalEntry):
            started -= round(seconds_waited(step, entry) * 1e9)
        code = self._labels.code(getattr(entry, "code", None))
        self._traces.span(trace, name, (started, ended), {**attributes, names.CODE: code})

    def _describe(self, entry: audit.Entry) -> tuple[str, Attributes] | None:
        labels = self._labels
        match entry:
            case audit.RouteEntry(answer=answer):
                return f"route {entry.route}", {
                    names.ROUTE: entry.route,
                    names.ROUTE_BY: entry.by,
                    names.ROUTE_THRESHOLD: entry.threshold,
                    names.ANSWER_MARGIN: answer and answer.margin,
                    names.GEN_AI_RESPONSE_MODEL: answer and labels.model(answer.model),
                }
            case audit.VerdictEntry():
                tool = labels.tool(entry.facts.tool)
                return f"authorize {tool}", {
                    names.GEN_AI_TOOL: tool,
                    names.GEN_AI_TOOL_CALL: entry.dedup_key,
                    names.ORIGIN: entry.facts.origin,
                    names.RULING: entry.ruling,
                    names.RULES: tuple(entry.rules) or None,
                    names.POLICY_VERSION: entry.policy_version,
                }
            case audit.DispatchEntry():
                tool = labels.tool(entry.tool)
                return f"dispatch {tool}", {
                    names.GEN_AI_TOOL: tool,
                    names.GEN_AI_TOOL_CALL: entry.dedup_key,
                    names.TOOL_ATTEMPT: entry.attempt,
                }
            case audit.OutcomeEntry():
                tool = labels.tool(entry.tool)
                return f"outcome {tool}", {
                    names.GEN_AI_TOOL: tool,
                    names.GEN_AI_TOOL_CALL: entry.dedup_key,
                    names.TOOL_ATTEMPT: entry.attempts,
                    names.TOOL_OUTCOME: entry.outcome,
                    names.ERROR_TYPE: None if entry.outcome == "succeeded" else entry.outcome,
                }
            case audit.ApprovalEntry():
                return f"{'hold' if entry.state == 'pending' else 'wait'} {entry.approval_kind}", {
                    names.WAIT_KIND: entry.approval_kind,
                    names.WAIT_STATE: entry.state,
                    names.GEN_AI_TOOL: entry.tool and labels.tool(entry.tool),
                }
            case audit.CommandEntry():
                return f"answer {entry.type}", {
                    names.COMMAND_TYPE: entry.type,
                    names.COMMAND_ACCEPTED: entry.accepted,
                }
            case audit.DraftEntry():
                return "turn", {
                    names.GEN_AI_RESPONSE_MODEL: labels.model(entry.model),
                    names.DRAFT_PROPOSALS: entry.proposals,
                }
            case audit.ResultEntry(usage=usage):
                return "request", {
                    names.STATUS: entry.status,
                    names.ROUTE: entry.route,
                    names.STAGE_DECISION_CALLS: usage.decision_calls,
                    names.STAGE_CHAT_CALLS: usage.chat_calls,
                    names.INPUT_TOKENS: usage.input_tokens,
                    names.OUTPUT_TOKENS: usage.output_tokens,
                    names.STAGE_COST: None if usage.cost_usd is None else float(usage.cost_usd),
                    names.COST_KNOWN: usage.cost_usd is not None,
                    names.ERROR_TYPE: "failed" if entry.status == "failed" else None,
                }
        return None


def _nanoseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1e6) * 1000
