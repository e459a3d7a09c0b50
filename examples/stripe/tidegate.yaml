# Refunds through Stripe. STRIPE_API_KEY holds the secret key.

tools:
  get_charge:
    description: Get a Stripe charge.
    arguments:
      properties:
        charge: &charge {type: string, pattern: "^(ch|py)_[A-Za-z0-9]{1,250}$"}
      required: [charge]
    promise: read_only
    adapter:
      kind: rest
      method: GET
      url: ${STRIPE_URL:-https://api.stripe.com}/v1/charges/{charge}
      secret_headers: &credentials
        Authorization: {env: STRIPE_API_KEY, prefix: "Bearer "}

  refund_charge:
    description: Refund part or all of a charge, in cents.
    arguments:
      properties:
        charge: *charge
        amount_cents: {type: integer, minimum: 1}
        reason: {enum: [duplicate, requested_by_customer]}
      required: [charge, amount_cents]
    promise: honours_keys
    key_ttl: 24h
    timeout: 30s
    partition_by: charge
    reads:
      charge: {tool: get_charge, arguments: {charge: args.charge}}
    facts:
      refundable_cents:
        type: integer
        value: "charge == null ? 0 : charge.amount - charge.amount_refunded"
    limits:
      refunded_24h: {sum: amount_cents, window: 24h}
    adapter:
      kind: rest
      url: ${STRIPE_URL:-https://api.stripe.com}/v1/refunds
      secret_headers: *credentials
      encoding: form
      body: >-
        {"charge": args.charge, "amount": args.amount_cents, ?"reason": args.?reason,
         "metadata": {"tidegate_key": key, "requested_by": principal.id}}
      outcome: &refund_states
        succeeded: reply.status == 200 && reply.body.status == "succeeded"
        pending: reply.status == 200 && reply.body.status in ["pending", "requires_action"]
        failed: reply.status == 200 && reply.body.status in ["failed", "canceled"]
      ask:
        url: ${STRIPE_URL:-https://api.stripe.com}/v1/refunds/{first.id}
        outcome: *refund_states
