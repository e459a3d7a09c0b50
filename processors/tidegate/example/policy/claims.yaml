# What can never happen. `tidegate policy prove` checks these for every possible call.

claims:
  - name: no customer can refund
    tool: refund_order
    when: '!principal.roles.containsAny(["support", "supervisor"])'
    never: [ALLOW, ASK]

  - name: a customer reads no order but their own
    tool: get_order
    when: |
      !principal.roles.containsAny(["support", "supervisor"]) &&
      !(principal.attributes has orders &&
        principal.attributes.orders.contains(context.args.order_id))
    never: [ALLOW, ASK]

  - name: no model's write runs without a person
    when: context.origin == "model" && !context.read_only
    never: ALLOW

  - name: no order gets more than 10,000 cents back in a day without a person
    tool: refund_order
    when: context.totals.refunded_24h > 10000
    never: ALLOW

  - name: no refund passes what was paid
    tool: refund_order
    when: context.totals.refunded > context.facts.paid_cents
    never: [ALLOW, ASK]

  - name: no agent decides what waits for a person
    command: [approve, review, resolve]
    when: principal.roles.contains("agent")
    never: ALLOW
