# What the rules should say. `tidegate check` runs these.

cases:
  - name: staff read an account
    principal: {id: staff-1, roles: [staff]}
    tool: get_account
    arguments: {account_id: a-1}
    expect: ALLOW

  - name: a change waits for an approver
    principal: {id: staff-1, roles: [staff]}
    tool: close_account
    arguments: {account_id: a-1}
    expect: ASK
