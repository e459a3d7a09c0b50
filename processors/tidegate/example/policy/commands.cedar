// Who may send which command. An approver also needs a role that the holding rules name.

@id("staff-decide")
permit (
  principal,
  action in [
    Action::"command:approve",
    Action::"command:reject",
    Action::"command:review",
    Action::"command:view"
  ],
  resource
)
when { principal.roles.containsAny(["support", "supervisor"]) };

@id("supervisors-resolve-and-cancel")
permit (principal, action in [Action::"command:resolve", Action::"command:cancel"], resource)
when { principal.roles.contains("supervisor") };

@id("supervisors-erase")
permit (principal, action == Action::"command:erase", resource)
when { principal.roles.contains("supervisor") };

@id("own-requests")
permit (principal, action in [Action::"command:cancel", Action::"command:view"], resource)
when { context.own };

@id("operators-pause-tools")
permit (principal, action in [Action::"command:pause", Action::"command:resume"], resource)
// A pause holds a tool for every tenant, so no tenant's staff may send one.
when { principal.tenant == "" && principal.roles.containsAny(["operator", "supervisor"]) };
