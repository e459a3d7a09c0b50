asyncapi: 3.0.0
info:
  title: Tidegate
  version: '2'
  description: The topics that programs outside Tidegate write and read. A value is JSON, Avro single-object
    encoding, or Avro in the Confluent registry's framing. In Avro, free-form values are JSON text. Read
    with isolation.level=read_committed.
channels:
  requests:
    address: tidegate.requests
    description: Envelopes, with any key or none.
    messages:
      Envelope:
        $ref: '#/components/messages/Envelope'
    bindings:
      kafka:
        partitions: 4
        topicConfiguration:
          cleanup.policy:
          - delete
          retention.ms: 604800000
  commands:
    address: tidegate.commands
    description: Approve, reject, review, resolve, cancel, pause, resume and erase.
    messages:
      Command:
        $ref: '#/components/messages/Command'
    bindings:
      kafka:
        partitions: 4
        topicConfiguration:
          cleanup.policy:
          - delete
          retention.ms: 604800000
  results:
    address: tidegate.results
    description: A request's status changes, in order, keyed by request id.
    messages:
      Result:
        $ref: '#/components/messages/Result'
    bindings:
      kafka:
        partitions: 4
        topicConfiguration:
          cleanup.policy:
          - delete
          retention.ms: 604800000
  approvals:
    address: tidegate.approvals
    description: Snapshots of what waits for a person, keyed by approval id.
    messages:
      Approval:
        $ref: '#/components/messages/Approval'
    bindings:
      kafka:
        partitions: 4
        topicConfiguration:
          cleanup.policy:
          - compact
          delete.retention.ms: 60480000000
  command-results:
    address: tidegate.command-results
    description: The answer to every command, keyed by command id.
    messages:
      CommandResult:
        $ref: '#/components/messages/CommandResult'
    bindings:
      kafka:
        partitions: 4
        topicConfiguration:
          cleanup.policy:
          - delete
          retention.ms: 604800000
  outbox:
    address: tidegate.outbox
    description: Authorized effects, each with a dedup-key header.
    messages:
      Effect:
        $ref: '#/components/messages/Effect'
    bindings:
      kafka:
        partitions: 4
        topicConfiguration:
          cleanup.policy:
          - delete
          retention.ms: 2592000000
  audit:
    address: tidegate.audit
    description: Every route, verdict, approval, command and outcome, in hash chains.
    messages:
      AuditRecord:
        $ref: '#/components/messages/AuditRecord'
    bindings:
      kafka:
        partitions: 1
        topicConfiguration:
          cleanup.policy:
          - delete
          retention.ms: 34560000000
  policies:
    address: tidegate.policies
    description: Every policy that has been in force, keyed by its hash, and the claims of each version.
    messages:
      PolicyRecord:
        $ref: '#/components/messages/PolicyRecord'
    bindings:
      kafka:
        partitions: 4
        topicConfiguration:
          cleanup.policy:
          - compact
          delete.retention.ms: 60480000000
  dead-letters:
    address: tidegate.dead-letters
    description: Records that could not be read.
    messages:
      DeadLetter:
        $ref: '#/components/messages/DeadLetter'
    bindings:
      kafka:
        partitions: 4
        topicConfiguration:
          cleanup.policy:
          - delete
          retention.ms: 2592000000
  effects.send_email:
    address: tidegate.effects.send_email
    description: One topic for each event tool, keyed by dedup key.
    messages:
      Effect:
        $ref: '#/components/messages/Effect'
    bindings:
      kafka:
        partitions: 4
        topicConfiguration:
          cleanup.policy:
          - delete
          retention.ms: 604800000
operations:
  receive-requests:
    action: receive
    channel:
      $ref: '#/channels/requests'
  receive-commands:
    action: receive
    channel:
      $ref: '#/channels/commands'
  send-results:
    action: send
    channel:
      $ref: '#/channels/results'
  send-approvals:
    action: send
    channel:
      $ref: '#/channels/approvals'
  send-command-results:
    action: send
    channel:
      $ref: '#/channels/command-results'
  send-outbox:
    action: send
    channel:
      $ref: '#/channels/outbox'
  send-audit:
    action: send
    channel:
      $ref: '#/channels/audit'
  send-policies:
    action: send
    channel:
      $ref: '#/channels/policies'
  send-dead-letters:
    action: send
    channel:
      $ref: '#/channels/dead-letters'
  send-effects.send_email:
    action: send
    channel:
      $ref: '#/channels/effects.send_email'
components:
  messages:
    Envelope:
      name: Envelope
      summary: 'A request: text, an operation, or both.'
      headers:
        type: object
        properties:
          traceparent:
            type: string
            description: The W3C trace context.
          authorization:
            type: string
            description: 'In jwt mode: Bearer, a space, and the sender''s token.'
      payload:
        schemaFormat: application/vnd.apache.avro;version=1.9.0
        schema:
          type: record
          name: Envelope
          doc: 'A request: text, an operation, or both.'
          fields:
          - name: request_id
            type: string
          - name: principal
            type:
            - 'null'
            - type: record
              name: Principal
              doc: Who asks. In a payload it is only a claim.
              fields:
              - name: id
                type: string
              - name: tenant
                type:
                - 'null'
                - string
                default: null
              - name: roles
                type:
                  type: array
                  items: string
                default: []
              - name: attributes
                type: string
                default: '{}'
                doc: JSON text
            default: null
          - name: text
            type:
            - 'null'
            - string
            default: null
          - name: operation
            type:
            - 'null'
            - type: record
              name: Operation
              doc: A tool call that a client spells out, so that no model is needed.
              fields:
              - name: tool
                type: string
              - name: arguments
                type: string
                default: '{}'
                doc: JSON text
              - name: proposed_by
                type:
                - 'null'
                - type: enum
                  name: OperationProposedBy
                  symbols:
                  - client
                  - model
                  - unrecognized
                  default: unrecognized
                default: null
            default: null
          - name: deadline
            type:
            - 'null'
            - string
            default: null
            doc: RFC 3339 time
          - name: history
            type:
              type: array
              items:
                type: record
                name: Turn
                doc: An earlier turn of the conversation.
                fields:
                - name: role
                  type:
                    type: enum
                    name: TurnRole
                    symbols:
                    - user
                    - assistant
                    - unrecognized
                    default: unrecognized
                - name: text
                  type: string
            default: []
          - name: metadata
            type:
              type: map
              values: string
            default: {}
          namespace: tidegate
    Command:
      name: Command
      summary: A person's or an operator's decision.
      headers:
        type: object
        properties:
          traceparent:
            type: string
            description: The W3C trace context.
          authorization:
            type: string
            description: 'In jwt mode: Bearer, a space, and the sender''s token.'
      payload:
        schemaFormat: application/vnd.apache.avro;version=1.9.0
        schema:
          type: record
          name: Command
          doc: A person's or an operator's decision.
          fields:
          - name: command_id
            type: string
          - name: type
            type:
              type: enum
              name: CommandType
              symbols:
              - approve
              - reject
              - review
              - resolve
              - cancel
              - pause
              - resume
              - erase
              - unrecognized
              default: unrecognized
          - name: principal
            type:
            - 'null'
            - type: record
              name: Principal
              doc: Who asks. In a payload it is only a claim.
              fields:
              - name: id
                type: string
              - name: tenant
                type:
                - 'null'
                - string
                default: null
              - name: roles
                type:
                  type: array
                  items: string
                default: []
              - name: attributes
                type: string
                default: '{}'
                doc: JSON text
            default: null
          - name: approval_id
            type:
            - 'null'
            - string
            default: null
          - name: note
            type:
            - 'null'
            - string
            default: null
          - name: reply
            type:
            - 'null'
            - string
            default: null
          - name: route
            type:
            - 'null'
            - type: enum
              name: CommandRoute
              symbols:
              - lookup
              - draft
              - unrecognized
              default: unrecognized
            default: null
          - name: operation
            type:
            - 'null'
            - type: record
              name: Operation
              doc: A tool call that a client spells out, so that no model is needed.
              fields:
              - name: tool
                type: string
              - name: arguments
                type: string
                default: '{}'
                doc: JSON text
              - name: proposed_by
                type:
                - 'null'
                - type: enum
                  name: OperationProposedBy
                  symbols:
                  - client
                  - model
                  - unrecognized
                  default: unrecognized
                default: null
            default: null
          - name: outcome
            type:
            - 'null'
            - type: enum
              name: CommandOutcome
              symbols:
              - succeeded
              - failed
              - unrecognized
              default: unrecognized
            default: null
          - name: request_id
            type:
            - 'null'
            - string
            default: null
          - name: requester_id
            type:
            - 'null'
            - string
            default: null
          - name: tool
            type:
            - 'null'
            - string
            default: null
          - name: arguments
            type:
            - 'null'
            - string
            default: null
            doc: JSON text
          namespace: tidegate
    Result:
      name: Result
      summary: 'A change in a request''s status. Exactly one has `final: true`.'
      headers:
        type: object
        properties:
          traceparent:
            type: string
            description: The W3C trace context.
      payload:
        schemaFormat: application/vnd.apache.avro;version=1.9.0
        schema:
          type: record
          name: Result
          doc: 'A change in a request''s status. Exactly one has `final: true`.'
          fields:
          - name: request_id
            type: string
          - name: principal_id
            type:
            - 'null'
            - string
            default: null
          - name: tenant
            type:
            - 'null'
            - string
            default: null
          - name: status
            type:
              type: enum
              name: ResultStatus
              symbols:
              - accepted
              - pending_review
              - pending_approval
              - unknown
              - duplicate
              - conflict
              - completed
              - refused
              - denied
              - rejected
              - expired
              - cancelled
              - failed
              - unrecognized
              default: unrecognized
          - name: final
            type: boolean
          - name: route
            type:
            - 'null'
            - type: enum
              name: ResultRoute
              symbols:
              - refuse
              - operation
              - lookup
              - draft
              - review
              - unrecognized
              default: unrecognized
            default: null
          - name: reply
            type:
            - 'null'
            - string
            default: null
          - name: reason
            type:
            - 'null'
            - type: record
              name: Reason
              doc: 'Why something happened: a stable code for programs and a message for people.'
              fields:
              - name: code
                type: string
              - name: message
                type: string
            default: null
          - name: calls
            type:
              type: array
              items:
                type: record
                name: Call
                doc: One tool call of a request. `outcome` is null unless the call was released.
                fields:
                - name: tool
                  type: string
                - name: arguments
                  type: string
                  doc: JSON text
                - name: dedup_key
                  type: string
                - name: verdict
                  type:
                  - 'null'
                  - type: enum
                    name: CallVerdict
                    symbols:
                    - ALLOW
                    - DENY
                    - ASK
                    - unrecognized
                    default: unrecognized
                  default: null
                - name: outcome
                  type:
                  - 'null'
                  - type: enum
                    name: CallOutcome
                    symbols:
                    - succeeded
                    - failed
                    - unknown
                    - unrecognized
                    default: unrecognized
                  default: null
                - name: output
                  type:
                  - 'null'
                  - string
                  default: null
                  doc: JSON text
                - name: reason
                  type:
                  - 'null'
                  - Reason
                  default: null
                - name: amended_from
                  type:
                  - 'null'
                  - string
                  default: null
                  doc: JSON text
            default: []
          - name: usage
            type:
              type: record
              name: Usage
              doc: What a request spent on models. `cost_usd` is null where a price is not known.
              fields:
              - name: decision_calls
                type: long
                default: 0
              - name: chat_calls
                type: long
                default: 0
              - name: input_tokens
                type: long
                default: 0
              - name: output_tokens
                type: long
                default: 0
              - name: cost_usd
                type:
                - 'null'
                - string
                default: null
            default:
              decision_calls: 0
              chat_calls: 0
              input_tokens: 0
              output_tokens: 0
              cost_usd: null
          - name: approval_id
            type:
            - 'null'
            - string
            default: null
          - name: metadata
            type:
              type: map
              values: string
            default: {}
          - name: original
            type:
            - 'null'
            - Result
            default: null
          - name: trace_id
            type:
            - 'null'
            - string
            default: null
          - name: at
            type: string
            doc: RFC 3339 time
          - name: salt
            type:
            - 'null'
            - string
            default: null
          namespace: tidegate
    Approval:
      name: Approval
      summary: A full snapshot of one thing that waits, or waited, for a person.
      headers:
        type: object
        properties:
          traceparent:
            type: string
            description: The W3C trace context.
      payload:
        schemaFormat: application/vnd.apache.avro;version=1.9.0
        schema:
          type: record
          name: Approval
          doc: A full snapshot of one thing that waits, or waited, for a person.
          fields:
          - name: approval_id
            type: string
          - name: kind
            type:
              type: enum
              name: ApprovalKind
              symbols:
              - tool_call
              - review
              - unknown_outcome
              - unrecognized
              default: unrecognized
          - name: state
            type:
              type: enum
              name: ApprovalState
              symbols:
              - pending
              - approved
              - rejected
              - resolved
              - expired
              - cancelled
              - unrecognized
              default: unrecognized
          - name: request_id
            type: string
          - name: principal_id
            type: string
          - name: tenant
            type:
            - 'null'
            - string
            default: null
          - name: text
            type:
            - 'null'
            - string
            default: null
          - name: history
            type:
              type: array
              items:
                type: record
                name: Turn
                doc: An earlier turn of the conversation.
                fields:
                - name: role
                  type:
                    type: enum
                    name: TurnRole
                    symbols:
                    - user
                    - assistant
                    - unrecognized
                    default: unrecognized
                - name: text
                  type: string
            default: []
          - name: metadata
            type:
              type: map
              values: string
            default: {}
          - name: reason
            type:
              type: record
              name: Reason
              doc: 'Why something happened: a stable code for programs and a message for people.'
              fields:
              - name: code
                type: string
              - name: message
                type: string
          - name: urgency
            type:
            - 'null'
            - double
            default: null
          - name: tool
            type:
            - 'null'
            - string
            default: null
          - name: arguments
            type:
            - 'null'
            - string
            default: null
            doc: JSON text
          - name: dedup_key
            type:
            - 'null'
            - string
            default: null
          - name: origin
            type:
            - 'null'
            - type: enum
              name: ApprovalOrigin
              symbols:
              - client
              - lookup
              - model
              - reviewer
              - unrecognized
              default: unrecognized
            default: null
          - name: proposer_id
            type:
            - 'null'
            - string
            default: null
          - name: rules
            type:
              type: array
              items:
                type: record
                name: Rule
                doc: A risk rule that holds a call. Its approver needs one of `roles`.
                fields:
                - name: id
                  type: string
                - name: message
                  type: string
                - name: roles
                  type:
                    type: array
                    items: string
                - name: self_approval
                  type: boolean
                  default: false
                - name: approvals
                  type: long
                  default: 1
            default: []
          - name: roles
            type:
              type: array
              items: string
            default: []
          - name: attempts
            type:
            - 'null'
            - long
            default: null
          - name: sent_at
            type:
            - 'null'
            - string
            default: null
            doc: RFC 3339 time
          - name: last_error
            type:
            - 'null'
            - string
            default: null
          - name: opened_at
            type: string
            doc: RFC 3339 time
          - name: expires_at
            type:
            - 'null'
            - string
            default: null
            doc: RFC 3339 time
          - name: decided_at
            type:
            - 'null'
            - string
            default: null
            doc: RFC 3339 time
          - name: decided_by
            type:
            - 'null'
            - string
            default: null
          - name: decided_via
            type:
            - 'null'
            - string
            default: null
          - name: decision
            type:
            - 'null'
            - type: enum
              name: ApprovalDecision
              symbols:
              - reply
              - lookup
              - draft
              - operation
              - succeeded
              - failed
              - unrecognized
              default: unrecognized
            default: null
          - name: note
            type:
            - 'null'
            - string
            default: null
          - name: trace_id
            type:
            - 'null'
            - string
            default: null
          - name: facts
            type: string
            default: '{}'
            doc: JSON text
          - name: totals
            type:
              type: map
              values: long
            default: {}
          - name: approved_by
            type:
              type: array
              items: string
            default: []
          - name: amendable
            type:
              type: map
              values: string
            default: {}
          - name: amended_to
            type:
            - 'null'
            - string
            default: null
            doc: JSON text
          - name: amended_from
            type:
            - 'null'
            - string
            default: null
            doc: JSON text
          - name: calls
            type:
              type: array
              items:
                type: record
                name: Call
                doc: One tool call of a request. `outcome` is null unless the call was released.
                fields:
                - name: tool
                  type: string
                - name: arguments
                  type: string
                  doc: JSON text
                - name: dedup_key
                  type: string
                - name: verdict
                  type:
                  - 'null'
                  - type: enum
                    name: CallVerdict
                    symbols:
                    - ALLOW
                    - DENY
                    - ASK
                    - unrecognized
                    default: unrecognized
                  default: null
                - name: outcome
                  type:
                  - 'null'
                  - type: enum
                    name: CallOutcome
                    symbols:
                    - succeeded
                    - failed
                    - unknown
                    - unrecognized
                    default: unrecognized
                  default: null
                - name: output
                  type:
                  - 'null'
                  - string
                  default: null
                  doc: JSON text
                - name: reason
                  type:
                  - 'null'
                  - Reason
                  default: null
                - name: amended_from
                  type:
                  - 'null'
                  - string
                  default: null
                  doc: JSON text
            default: []
          - name: draft
            type:
            - 'null'
            - string
            default: null
          - name: reply
            type:
            - 'null'
            - string
            default: null
          namespace: tidegate
    CommandResult:
      name: CommandResult
      summary: The answer to a command. Version 1 of the events has `unrecognized` for `erase`.
      headers:
        type: object
        properties:
          traceparent:
            type: string
            description: The W3C trace context.
      payload:
        schemaFormat: application/vnd.apache.avro;version=1.9.0
        schema:
          type: record
          name: CommandResult
          doc: The answer to a command. Version 1 of the events has `unrecognized` for `erase`.
          fields:
          - name: command_id
            type: string
          - name: type
            type:
              type: enum
              name: CommandResultType
              symbols:
              - approve
              - reject
              - review
              - resolve
              - cancel
              - pause
              - resume
              - erase
              - unrecognized
              default: unrecognized
          - name: principal_id
            type:
            - 'null'
            - string
            default: null
          - name: tenant
            type:
            - 'null'
            - string
            default: null
          - name: approval_id
            type:
            - 'null'
            - string
            default: null
          - name: accepted
            type: boolean
          - name: reason
            type:
            - 'null'
            - type: record
              name: Reason
              doc: 'Why something happened: a stable code for programs and a message for people.'
              fields:
              - name: code
                type: string
              - name: message
                type: string
            default: null
          - name: at
            type: string
            doc: RFC 3339 time
          namespace: tidegate
    Effect:
      name: Effect
      summary: An authorized call. `step` is set for reads only, and is part of their dedup key.
      headers:
        type: object
        properties:
          traceparent:
            type: string
            description: The W3C trace context.
          dedup-key:
            type: string
            description: The same for every copy of one effect.
      payload:
        schemaFormat: application/vnd.apache.avro;version=1.9.0
        schema:
          type: record
          name: Effect
          doc: An authorized call. `step` is set for reads only, and is part of their dedup key.
          fields:
          - name: dedup_key
            type: string
          - name: request_id
            type: string
          - name: principal_id
            type: string
          - name: tenant
            type:
            - 'null'
            - string
            default: null
          - name: proposer_id
            type:
            - 'null'
            - string
            default: null
          - name: tool
            type: string
          - name: arguments
            type: string
            default: '{}'
            doc: JSON text
          - name: step
            type:
            - 'null'
            - long
            default: null
          - name: deadline
            type:
            - 'null'
            - string
            default: null
            doc: RFC 3339 time
          - name: approval_id
            type:
            - 'null'
            - string
            default: null
          - name: policy_hash
            type: string
          - name: traceparent
            type: string
          - name: at
            type: string
            doc: RFC 3339 time
          - name: read_for
            type:
            - 'null'
            - string
            default: null
          - name: facts_expire_at
            type:
            - 'null'
            - string
            default: null
            doc: RFC 3339 time
          - name: salt
            type:
            - 'null'
            - string
            default: null
          namespace: tidegate
    AuditRecord:
      name: AuditRecord
      summary: One link of the chain of a stage's task. `sequence` starts at 1.
      headers:
        type: object
        properties:
          traceparent:
            type: string
            description: The W3C trace context.
      payload:
        schemaFormat: application/vnd.apache.avro;version=1.9.0
        schema:
          type: record
          name: AuditRecord
          doc: One link of the chain of a stage's task. `sequence` starts at 1.
          fields:
          - name: stage
            type: string
          - name: task
            type: long
          - name: sequence
            type: long
          - name: previous
            type: string
          - name: hash
            type: string
          - name: entry
            type: string
          namespace: tidegate
    PolicyRecord:
      name: PolicyRecord
      summary: 'A policy as the text whose SHA-256 is `hash`: the JSON of a `policy.Bundle`.'
      headers:
        type: object
        properties:
          traceparent:
            type: string
            description: The W3C trace context.
      payload:
        schemaFormat: application/vnd.apache.avro;version=1.9.0
        schema:
          type: record
          name: PolicyRecord
          doc: 'A policy as the text whose SHA-256 is `hash`: the JSON of a `policy.Bundle`.'
          fields:
          - name: hash
            type: string
          - name: bundle
            type: string
          namespace: tidegate
    DeadLetter:
      name: DeadLetter
      summary: A record that could not be read. In JSON its bytes are URL-safe base64.
      headers:
        type: object
        properties:
          traceparent:
            type: string
            description: The W3C trace context.
      payload:
        schemaFormat: application/vnd.apache.avro;version=1.9.0
        schema:
          type: record
          name: DeadLetter
          doc: A record that could not be read. In JSON its bytes are URL-safe base64.
          fields:
          - name: origin
            type:
              type: record
              name: Source
              doc: Where a user's record lies, and when the broker appended it.
              fields:
              - name: topic
                type: string
              - name: partition
                type: long
              - name: offset
                type: long
              - name: at
                type: string
                doc: RFC 3339 time
          - name: reason
            type:
              type: record
              name: Reason
              doc: 'Why something happened: a stable code for programs and a message for people.'
              fields:
              - name: code
                type: string
              - name: message
                type: string
          - name: key
            type:
            - 'null'
            - bytes
            default: null
          - name: value
            type:
            - 'null'
            - bytes
            default: null
          - name: headers
            type:
              type: map
              values: bytes
            default: {}
          - name: size
            type: long
          - name: truncated
            type: boolean
            default: false
          - name: at
            type: string
            doc: RFC 3339 time
          namespace: tidegate
