// What the shop's own records allow. tidegate.yaml says where each fact comes from.

// Tidegate's total counts the refunds in flight, which the shop has not heard of yet. The shop adds
// those that were made elsewhere. Its whole figure also covers any from before the total was kept.
@id("no-more-than-was-paid")
@message("An order's refunds may not pass what was paid for it.")
forbid (principal, action == Action::"refund_order", resource)
when {
  context.totals.refunded > context.facts.paid_cents ||
  context.totals.refunded > context.facts.paid_cents - context.facts.elsewhere_cents ||
  context.args.amount_cents > context.facts.paid_cents - context.facts.refunded_cents
};
