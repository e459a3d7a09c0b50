# The desk that the capture ran under. It stays as release 0.1.0 reads it.

timing: {dedup_window: 3650d}

routing:
  options:
    lookup: It asks where one order is.
    review: It needs a person.

lookup:
  tool: get_order
  arguments: {order_id: '([0-9]{4,9})'}
  reply: "Order {order_id} is {status}."

tools:
  get_order:
    description: Get an order.
    arguments:
      properties: {order_id: {type: string, pattern: "^[0-9]{4,9}$"}}
      required: [order_id]
    promise: read_only
    adapter: {kind: rest, method: GET, url: "SHOP/orders/{order_id}"}

  refund_order:
    description: Refund part of an order.
    arguments:
      properties:
        order_id: {type: string, pattern: "^[0-9]{4,9}$"}
        amount_cents: {type: integer, minimum: 1}
      required: [order_id, amount_cents]
    promise: honours_keys
    partition_by: order_id
    limits:
      refunded: {sum: amount_cents, window: 3650d}
    adapter: {kind: rest, url: SHOP/refunds}

  cancel_shipment:
    description: Stop a shipment.
    arguments:
      properties: {order_id: {type: string, pattern: "^[0-9]{4,9}$"}}
      required: [order_id]
    adapter: {kind: rest, url: SHOP/shipments/cancel}

decision:
  providers:
    - kind: scripted
      answers: {route: {lookup: 0.05, review: 0.95}}
      rules:
        - pattern: Where is
          answers: {route: {lookup: 0.95, review: 0.05}}
