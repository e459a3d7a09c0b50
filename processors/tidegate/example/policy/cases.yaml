# What the rules should say. `tidegate check` runs these.

principals:
  customer: &customer {id: cust-17, roles: [customer], attributes: {orders: ["1842"]}}
  agent: &agent {id: agent-4, roles: [support]}
  supervisor: &supervisor {id: sup-1, roles: [supervisor]}

cases:
  - name: a customer reads their own order
    principal: *customer
    tool: get_order
    arguments: {order_id: "1842"}
    expect: ALLOW

  - name: a customer cannot read another order
    principal: *customer
    tool: get_order
    arguments: {order_id: "2001"}
    expect: DENY

  - name: a customer cannot refund
    principal: *customer
    tool: refund_order
    arguments: {order_id: "1842", amount_cents: 100}
    facts: {paid_cents: 60000, refunded_cents: 0, elsewhere_cents: 0}
    expect: DENY

  - name: support refunds up to 10,000 cents a day
    principal: *agent
    tool: refund_order
    arguments: {order_id: "1842", amount_cents: 2500}
    facts: &order {paid_cents: 125000, refunded_cents: 0, elsewhere_cents: 0}
    totals: {refunded_24h: 7500}
    expect: ALLOW

  - name: one cent more needs a supervisor
    principal: *agent
    tool: refund_order
    arguments: {order_id: "1842", amount_cents: 2501}
    facts: *order
    totals: {refunded_24h: 7500}
    expect: ASK
    rules: [large-refunds]

  - name: nobody refunds above 100,000 cents
    principal: *supervisor
    tool: refund_order
    arguments: {order_id: "1842", amount_cents: 100001}
    facts: *order
    expect: DENY
    rules: [refund-ceiling]

  - name: refunds in flight count towards what was paid
    principal: *supervisor
    tool: refund_order
    arguments: {order_id: "1843", amount_cents: 1000}
    facts: {paid_cents: 4500, refunded_cents: 0, elsewhere_cents: 0}
    totals: {refunded: 4000}
    expect: DENY
    rules: [no-more-than-was-paid]

  - name: so do refunds that the shop made by itself
    principal: *supervisor
    tool: refund_order
    arguments: {order_id: "1843", amount_cents: 1000}
    facts: {paid_cents: 4500, refunded_cents: 4000, elsewhere_cents: 4000}
    expect: DENY
    rules: [no-more-than-was-paid]

  - name: and the two count together
    principal: *supervisor
    tool: refund_order
    arguments: {order_id: "1843", amount_cents: 500}
    facts: {paid_cents: 4500, refunded_cents: 4000, elsewhere_cents: 4000}
    totals: {refunded: 500}
    expect: DENY
    rules: [no-more-than-was-paid]

  - name: a model's write waits for a person
    principal: *agent
    tool: add_note
    arguments: {order_id: "1842", note: Called back.}
    origin: model
    expect: ASK
    rules: [model-writes]

  - name: support cannot resolve an unknown outcome
    principal: *agent
    command: resolve
    kind: unknown_outcome
    expect: DENY

  - name: a customer cancels their own request
    principal: *customer
    command: cancel
    own: true
    expect: ALLOW

  - name: a tenant's supervisor cannot pause a tool for everyone
    principal: {id: sup-1, tenant: acme, roles: [supervisor]}
    command: pause
    tool: refund_order
    expect: DENY
