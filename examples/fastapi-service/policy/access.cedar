@id("support-use-tools")
permit (principal, action in [Action::"open_ticket", Action::"get_ticket"], resource)
when { principal.roles.contains("support") };

@id("supervisors-resolve")
permit (principal, action in [Action::"command:resolve", Action::"command:view"], resource)
when { principal.roles.contains("supervisor") };
