"""Span, event and attribute names.

OpenTelemetry's `gen_ai.*` conventions still change from release to release, so the strings are
kept here and not imported. None of these attributes may hold customer text.
"""

GEN_AI_OPERATION = "gen_ai.operation.name"
GEN_AI_PROVIDER = "gen_ai.provider.name"
GEN_AI_REQUEST_MODEL = "gen_ai.request.model"
GEN_AI_RESPONSE_MODEL = "gen_ai.response.model"
GEN_AI_INPUT_TOKENS = "gen_ai.usage.input_tokens"
GEN_AI_OUTPUT_TOKENS = "gen_ai.usage.output_tokens"
GEN_AI_CACHE_READ_TOKENS = "gen_ai.usage.cache_read.input_tokens"
GEN_AI_CACHE_WRITE_TOKENS = "gen_ai.usage.cache_creation.input_tokens"
ERROR_TYPE = "error.type"

OPERATION_CHAT = "chat"
# The conventions have no operation for decision models, and allow custom ones.
OPERATION_DECISION = "decision"

DECISION_SPAN = "decide"
DECISION_API = "tidegate.decision.api"
DECISION_QUESTIONS = "tidegate.decision.questions"
DECISION_FAILURES = "tidegate.decision.failures"
DECISION_UNKNOWN_ANSWERS = "tidegate.decision.unknown_answers"

ANSWER_EVENT = "tidegate.decision.answer"
ANSWER_QUESTION = "tidegate.question.name"
ANSWER_KIND = "tidegate.question.kind"
ANSWER_VALUE = "tidegate.answer.value"
ANSWER_PROBABILITY = "tidegate.answer.probability"
ANSWER_MARGIN = "tidegate.answer.margin"
ANSWER_MEAN = "tidegate.answer.mean"

GEN_AI_MAX_TOKENS = "gen_ai.request.max_tokens"

# A model stage has one span a question, named after the stage: "decision" or "draft".
STAGE_HELD = "tidegate.held"
STAGE_COST = "tidegate.cost_usd"
STAGE_DECISION_CALLS = "tidegate.decision_calls"
STAGE_CHAT_CALLS = "tidegate.chat_calls"
DRAFT_TOOLS_OFFERED = "tidegate.draft.tools_offered"
DRAFT_PASSAGES = "tidegate.draft.passages"

GEN_AI_TOOL = "gen_ai.tool.name"
GEN_AI_TOOL_CALL = "gen_ai.tool.call.id"

MESSAGING_SYSTEM = "messaging.system.name"
MESSAGING_OPERATION = "messaging.operation.type"
MESSAGING_TOPIC = "messaging.destination.name"
MESSAGING_PARTITION = "messaging.destination.partition.id"
KAFKA_OFFSET = "kafka.offset"

STAGE = "tidegate.stage"
STATUS = "tidegate.status"
CODE = "tidegate.code"
ROUTE = "tidegate.route"
ROUTE_BY = "tidegate.route.by"
ROUTE_THRESHOLD = "tidegate.route.threshold"
RULING = "tidegate.ruling"
RULES = "tidegate.policy.rules"
POLICY_VERSION = "tidegate.policy.version"
ORIGIN = "tidegate.origin"
TOOL_ATTEMPT = "tidegate.tool.attempt"
TOOL_OUTCOME = "tidegate.tool.outcome"
WAIT_KIND = "tidegate.wait.kind"
WAIT_STATE = "tidegate.wait.state"
COMMAND_TYPE = "tidegate.command.type"
COMMAND_ACCEPTED = "tidegate.command.accepted"
DRAFT_PROPOSALS = "tidegate.draft.proposals"
INPUT_TOKENS = "tidegate.input_tokens"
OUTPUT_TOKENS = "tidegate.output_tokens"
COST_KNOWN = "tidegate.cost_known"
