@id("staff")
permit (principal, action, resource)
when { principal.roles.containsAny(["support", "supervisor"]) };

@id("large-refunds")
@ask("supervisor")
@message("This order's refunds would pass 10,000 cents.")
forbid (principal, action == Action::"refund_order", resource)
when { context.totals.refunded > 10000 };
