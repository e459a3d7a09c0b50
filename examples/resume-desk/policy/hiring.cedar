@id("recruiters-shortlist-and-decide")
permit (
  principal,
  action in [
    Action::"shortlist",
    Action::"command:approve",
    Action::"command:reject",
    Action::"command:review",
    Action::"command:view"
  ],
  resource
)
when { principal.roles.contains("recruiter") };

@id("people-shortlist")
@ask("recruiter")
@message("A model proposed this candidate.")
forbid (principal, action == Action::"shortlist", resource)
when { context.origin == "model" };
