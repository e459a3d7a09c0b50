// Who may call which tool. Whatever no rule permits is denied.

@id("staff-use-tools")
permit (
  principal,
  action in [
    Action::"get_order",
    Action::"refund_order",
    Action::"cancel_shipment",
    Action::"add_note",
    Action::"send_email"
  ],
  resource
)
when { principal.roles.containsAny(["support", "supervisor"]) };

@id("customers-read-own-orders")
permit (principal, action == Action::"get_order", resource)
when {
  principal.roles.contains("customer") &&
  principal.attributes has orders &&
  principal.attributes.orders.contains(context.args.order_id)
};

@id("refund-ceiling")
@message("A refund above 100,000 cents is never allowed.")
forbid (principal, action == Action::"refund_order", resource)
when { context.args.amount_cents > 100000 };
