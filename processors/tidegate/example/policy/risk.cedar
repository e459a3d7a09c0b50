// What waits for a person. @ask names the roles that may approve.

@id("large-refunds")
@ask("supervisor")
@message("This order's refunds in 24 hours would pass 10,000 cents.")
forbid (principal, action == Action::"refund_order", resource)
when { context.totals.refunded_24h > 10000 };

@id("model-writes")
@ask("support, supervisor")
@message("A model proposed this change.")
forbid (principal, action, resource is Tool)
when { context.origin == "model" && !context.read_only };
