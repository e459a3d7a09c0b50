# Every topic of Tidegate. Names get the topic prefix. A stage's inputs are the topics that list it
# under `readers`; the other readers and writers are roles outside the pipeline.
#
# The topics share one partition count, because a task is partition N of each of its inputs.
# `audit` has a quarter of it, rounded up, and `layout` has one partition.
format: 1
partitions: 4

topics:
  requests:
    doc: Envelopes, with any key or none.
    event: Envelope
    writers: [producer, server]
    readers: [intake]
    retention: 7d
    append_time: true
  commands:
    doc: Approve, reject, review, resolve, cancel, pause, resume and erase.
    event: Command
    writers: [producer, approver, server]
    readers: [intake]
    retention: 7d
    append_time: true
  results:
    doc: A request's status changes, in order, keyed by request id.
    event: Result
    writers: [router]
    readers: [producer, approver, server]
    retention: 7d
  approvals:
    doc: Snapshots of what waits for a person, keyed by approval id.
    event: Approval
    writers: [router]
    readers: [approver, auditor, notify, server]
    compact: true
    compaction_lag: 7d
    # For users of aiokafka, which cannot read past a transaction marker that compaction has
    # emptied. Confluent Cloud allows no more.
    tombstone_retention: 700d
  command-results:
    doc: The answer to every command, keyed by command id.
    event: CommandResult
    writers: [router]
    readers: [producer, approver, server]
    retention: 7d
  erasures:
    doc: An empty record for each erasure. Its key says whose results readers must hide, and up to when.
    writers: [router]
    readers: [producer, approver, auditor, server]
    retention: 400d
  outbox:
    doc: Authorized effects, each with a dedup-key header.
    event: Effect
    writers: [gateway]
    readers: [dispatcher, auditor]
    retention: 30d
  audit:
    doc: Every route, verdict, approval, command and outcome, in hash chains.
    event: AuditRecord
    writers: [router, gateway, dispatcher]
    readers: [auditor, server]
    retention: 400d
  policies:
    doc: Every policy that has been in force, keyed by its hash, and the claims of each version.
    event: PolicyRecord
    writers: [router, gateway]
    readers: [auditor, router, gateway, status]
    compact: true
    tombstone_retention: 700d
  dead-letters:
    doc: Records that could not be read.
    event: DeadLetter
    writers: [intake, router, gateway, dispatcher]
    readers: [operator]
    retention: 30d

  admitted:
    doc: Requests and commands with an established identity, keyed by requester.
    writers: [intake]
    readers: [router, server]
    retention: 7d
  routed.decision:
    doc: Questions for the decision model.
    writers: [router]
    readers: [decision]
    retention: 1d
  routed.draft:
    doc: Turns for the chat model.
    writers: [router]
    readers: [draft]
    retention: 1d
  answers:
    doc: The model stages' answers.
    writers: [decision, draft]
    readers: [router]
    retention: 7d
  tool-calls:
    doc: Calls for the gateway, and how each ended, keyed by the tool's partition key.
    writers: [router]
    readers: [gateway]
    retention: 7d
  verdicts:
    doc: The gateway's verdicts, and outcomes that it remembers, keyed by requester.
    writers: [gateway]
    readers: [router]
    retention: 7d
  controls:
    doc: Recalls, resolutions and pauses. None of them can start an effect.
    writers: [router]
    readers: [dispatcher]
    retention: 7d
  outcomes:
    doc: What became of each effect, keyed by requester.
    writers: [dispatcher]
    readers: [router]
    retention: 7d

  notices:
    doc: A key for each item that an entry of `notify` has been told of.
    writers: [notify]
    readers: [notify]
    compact: true
  layout:
    doc: The partition count that every key relies on, the version of the events, and a salt for MCP's ids. One partition.
    writers: [admin]
    readers: [intake, router, gateway, dispatcher, decision, draft, notify, admin, producer, server]
    compact: true
  clock:
    doc: Empty records. The time that the broker gives each tells a worker whether its clock is right.
    writers: [intake, router, gateway, dispatcher, decision, draft]
    retention: 1h
    append_time: true
  state.router:
    doc: The router's changelog.
    changelog_of: router
    readers: [status]
    compact: true
    compaction_lag: 7d
    tombstone_retention: 7d
  state.gateway:
    doc: The gateway's changelog.
    changelog_of: gateway
    readers: [status]
    compact: true
    compaction_lag: 7d
    tombstone_retention: 7d
  state.dispatcher:
    doc: The dispatcher's changelog.
    changelog_of: dispatcher
    compact: true
    compaction_lag: 7d
    tombstone_retention: 7d

  effects.{tool}:
    doc: One topic for each event tool, keyed by dedup key.
    event: Effect
    writers: [dispatcher]
    readers: [service]
    retention: 7d
