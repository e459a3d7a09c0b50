@id("support-refunds")
permit (principal, action == Action::"refund_charge", resource)
when { principal.roles.contains("support") };

@id("no-more-than-is-left")
@message("That is more than is left of the charge.")
forbid (principal, action == Action::"refund_charge", resource)
when { context.args.amount_cents > context.facts.refundable_cents };

@id("large-refunds")
@ask("supervisor")
forbid (principal, action == Action::"refund_charge", resource)
when { context.totals.refunded_24h > 10000 };

@id("supervisors-decide")
permit (
  principal,
  action in [
    Action::"command:approve",
    Action::"command:reject",
    Action::"command:resolve",
    Action::"command:view"
  ],
  resource
)
when { principal.roles.contains("supervisor") };
