// Whatever no rule permits is denied.

@id("staff-use-tools")
permit (principal, action, resource is Tool)
when { principal.roles.contains("staff") };

@id("writes-need-approval")
@ask("approver")
@message("Every change needs a second person.")
forbid (principal, action, resource is Tool)
when { !context.read_only };

@id("approvers-decide")
permit (
  principal,
  action in [
    Action::"command:approve",
    Action::"command:reject",
    Action::"command:review",
    Action::"command:resolve",
    Action::"command:view"
  ],
  resource
)
when { principal.roles.contains("approver") };

@id("own-requests")
permit (principal, action in [Action::"command:cancel", Action::"command:view"], resource)
when { context.own };
