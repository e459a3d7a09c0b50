@id("support-use-tools")
permit (principal, action in [Action::"write_file", Action::"read_text_file"], resource)
when { principal.roles.contains("support") };

@id("supervisors-resolve")
permit (principal, action in [Action::"command:resolve", Action::"command:view"], resource)
when { principal.roles.contains("supervisor") };
