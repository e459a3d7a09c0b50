// Who may send which command. An approver also needs a role that the holding rules name.

@id("staff-decide")
permit (
  principal,
  action in [
    Command::Action::"approve",
    Command::Action::"reject",
    Command::Action::"review",
    Command::Action::"view"
  ],
  resource
)
when { principal.roles.containsAny(["support", "supervisor"]) };

@id("supervisors-resolve-and-cancel")
permit (principal, action in [Command::Action::"resolve", Command::Action::"cancel"], resource)
when { principal.roles.contains("supervisor") };

@id("own-requests")
permit (principal, action in [Command::Action::"cancel", Command::Action::"view"], resource)
when { context.own };

@id("operators-pause-tools")
permit (principal, action in [Command::Action::"pause", Command::Action::"resume"], resource)
when { principal.roles.containsAny(["operator", "supervisor"]) };
