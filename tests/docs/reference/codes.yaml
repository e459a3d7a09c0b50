# What each reason code means, by the heading that it stands under. `_` opens a group.
Refused requests:
  _: No model and no tool ran. Intake refuses a command with the codes for identity and size too.
  no_principal: The record has no token. In `trusted` mode, it names no principal or a blank id.
  invalid_token: The token has the wrong signature, algorithm, issuer or audience, lacks `exp`, is not yet valid, or has an unusable claim. The message says which.
  token_expired: The token had expired when the broker appended the record.
  delegation_refused: The record names someone for whom the token's holder may not speak.
  too_large: Something is past a [limit](limits.md) on size, which the message names.
  too_deep: Arguments or attributes nest deeper than `limits.nesting`.
  invalid_value: A number is not finite, or does not fit 64 bits.
  rate_limited: The principal has passed `limits.requests_per_minute`.
  empty_request: The request has neither text nor an operation.
  deadline_passed: The request's deadline has passed. If it passes later on, the request expires or its call is denied.
  upgrade_needed: The request or command needs a later [version of the events](../guides/26-upgrading.md) than the deployment writes.
Repeated requests:
  duplicate: The router knows this request already, and ran nothing again. `original` has its present result.
  conflict: The principal has used this request id for other content.
The gateway's verdicts:
  _: See [Policy](../guides/02-policy.md).
  approval_required: A rule with `@ask` holds the call for a person.
  unknown_tool: The desk has no such tool.
  invalid_arguments: The arguments do not fit the tool's schema.
  invalid_principal: A declared attribute of the principal has the wrong type.
  not_permitted: No `permit` matches the call or the command.
  forbidden: A `forbid` without `@ask` matches.
  facts_unavailable: A read for the call's facts gave no answer. If that happens at an approval, the approval stays open.
  policy_error: A fact or a rule could not be evaluated, so the call is denied.
  key_mismatch: The router and the gateway derive different keys for the call, because their desks differ.
  facts_stale: The facts waited too long for the gateway. It does not judge the call, and the router reads them again.
  other_policy: The facts were read under another policy than the gateway's. The router reads them again.
How a call ended:
  tool_failed: The target refused the call, or a read failed. Nothing took effect.
  tool_unavailable: The dispatcher gave up on a target that did not take the call.
  tool_backlog_full: The tool's `max_waiting` was reached, so the call was not sent.
  facts_expired: The call was still unsent after `timing.facts_ttl`.
  not_received: The call had been reported as unknown, and it then turned out that the target never received it.
  outcome_unknown: The call may or may not have taken effect, and a person must find out. An erasure is refused until they have.
  resolved_failed: A person found that the call had no effect.
  late_success: The call took effect after it was reported as failed. Only the audit log has this code.
  output_dropped: The call succeeded, and its output was too large to keep or was not JSON.
  not_run: An earlier call of the same turn did not succeed, so this one was not made.
Why a person got the request:
  needs_a_person: The decision model chose `review`.
  narrow_margin: The decision model's lead was under `routing.margin`.
  no_probabilities: The decision model did not measure its answer.
  no_decision: The decision model gave no usable answer.
  not_calibrated: The answer came from another model or question than `routing.calibrated_for` names.
  no_models: The desk has no models, so a person answers all text.
  no_lookup: The desk has no lookup for this kind of request.
  two_lookups: The request asks for more than one lookup.
  unclear_lookup: It is not clear which lookup the request wants.
  lookup_argument_missing: The text lacks an argument of the lookup.
  lookup_argument_ambiguous: The text has several candidates for an argument of the lookup.
  guard_flagged: A guard held the text.
  guard_failed: A guard could not be asked.
  budget_exceeded: Another model call would pass `limits.cost_usd`.
  step_limit: The chat model proposed a call on its last turn, or searched for tools too often.
  write_not_done: A write of the draft failed or was denied, so a person checks the reply.
  spot_check: The request was answered automatically, and was drawn for a check afterwards.
  with_staff: What a requester sees in place of a reason that is for staff.
A model's failures:
  _: A person gets the request. The codes that begin with `model_` come from either kind of model.
  model_timeout: The model gave no answer in time.
  model_capacity: The provider kept limiting the rate, or had no free slot.
  model_unavailable: The provider could not be reached, refused the key, or had a server error.
  model_refused: The model or its content filter declined.
  model_unparseable: The reply was not in the API's format.
  model_overlong: The request overflowed the model's context, or the reply was cut off or too large.
  model_invalid: The server rejected the request, or the answer failed a check.
  model_unsupported: No provider can take the question.
  model_no_option_fits: The model found that none of the options applies.
  model_inconclusive: The model could not tell.
  question_expired: The request's deadline or `timing.queue_timeout` had passed, so no model was called.
  reply_empty: The chat model wrote no text.
  reply_cut_off: The reply reached `max_tokens`.
  reply_too_large: The reply is past `limits.reply_bytes`.
  call_unparseable: A tool call had no name, had arguments that are no JSON object, or was written into the reply.
  placeholder_unknown: The model wrote a placeholder that stands for nothing.
  arguments_too_large: A proposed call is past `limits.arguments_bytes` or `limits.nesting`.
  too_many_calls: The model proposed more than `limits.calls_per_turn`, or the request can hold no further call. Over HTTP (429), the caller has too many calls open.
  draft_too_large: The chat model's calls are too large in all.
  stage_error: A model stage met an unexpected exception, which the message names by type and place.
  answer_unused: A draft's answer came when the request no longer waited for it. Only the audit log has this code.
How a request ended:
  needs_argument: The reply asks the customer for an argument of the lookup.
  reply_failed: The tool's output does not fit the lookup's template.
  rejected: A person said no.
  approval_expired: Nobody decided in time. A command that comes later gets this code too.
  cancelled: The request was cancelled. An approval that was being carried out at that moment gets this code too.
  cancelled_after_effect: The request was cancelled after one of its writes had succeeded.
  rejected_after_effect: A write succeeded, and a person then rejected the rest of the request.
  expired_after_effect: A write succeeded, and time ran out for the rest of the request.
Accepted commands:
  more_approvals: The vote counts, and the call needs more.
  further_approval: Another rule now holds the call, or an approver changed it. It waits under a new approval.
  amended: An approver changed this call, and the next call in the result takes its place.
  cancel_kept: The request has not arrived. The router cancels it if it arrives within the dedup window.
  erased: The person's content is erased. The message counts the requests.
  nothing_held: The router had nothing to erase. Check the id and the tenant. Older results still leave the console and `serve`.
Refused commands:
  _: A command can also be refused with a code from above, such as `not_permitted`.
  invalid_command: The fields do not fit the command's type.
  wrong_command: The command's type does not fit the approval's kind.
  role_required: The sender has none of the roles that may decide.
  self_approval: The sender asked for the call or proposed it.
  unknown_approval: There is no such approval.
  approval_unknown: The gateway holds no such call for approval, so it cannot release it.
  already_decided: The approval is no longer pending.
  already_approved: The sender has voted already. The approval stays open.
  not_amendable: The tool's `amendable` does not allow this change. The approval stays open.
  facts_changed: The facts have changed, and a new approval shows them as they are now.
  in_progress: An earlier command is being carried out, or another erasure of this person is under way.
  too_late: The call was dispatched, or the request has ended, before the cancel came.
  already_ran: The request has made the reviewer's call already. The review stays open.
  erased_in_part: A call in flight became unknown during the erasure. Resolve it, and erase again.
Dead letters:
  _: Intake could not read the record, so it has no id to answer to. A record past a [fixed limit](limits.md) has the code `too_large`.
  empty_record: The record is a tombstone, or its value is empty.
  unreadable: The value is neither Avro nor UTF-8.
  invalid_json: The JSON is cut off or broken, or has `NaN`, half a surrogate pair or runaway nesting.
  invalid_avro: The Avro is cut off or corrupt, or states a length that the record does not hold.
  unknown_schema: The fingerprint is another event's, the registry lacks the id, no registry is set, or the schema is refused.
  invalid_record: A field is missing, unknown or of the wrong type. The message names it.
  invalid_header: A header's name is not UTF-8.
  deleted_unread: Retention removed requests or commands before intake read them. The letter names their offsets, and has no bytes.
  unknown_event: A topic between stages has a record that no stage wrote.
Errors over HTTP:
  _: "`tidegate serve` and the console give these as the `code` of an error, besides the codes for identity and size above."
  invalid: 400. The body or a parameter is not valid.
  no_token: 401. The call carries no token.
  sign_in_ended: 401. The person must sign in to the console again.
  cross_origin: 403. A page of another site made the call.
  not_found: 404. There is no such item, or the caller may not see it.
  method_not_allowed: 405. The address does not take this method.
  slow_body: 408. The body did not arrive in time.
  not_json: 415. The body is not `application/json`.
  unknown_host: 421. The `Host` header is not an address of this server.
  internal: 500. The server failed. It is safe to send the same id again.
  busy: 503. The server has too many calls open, and sent nothing.
  loading: 503. The server is still reading older results.
  kafka_unavailable: 503. The server cannot read Kafka.
  not_confirmed: 503. Kafka did not confirm the record, which may still arrive. It is safe to send the same id again.
  keys_unavailable: 503. The server cannot fetch the issuer's keys.
  provider_unavailable: 503. The console cannot reach the identity provider.
