cases:
  - name: a candidate cannot shortlist themselves
    principal: {id: cand-1, roles: [candidate]}
    tool: shortlist
    arguments: {candidate_id: cand-1}
    expect: DENY
  - name: a model's pick waits for a recruiter
    principal: {id: rec-1, roles: [recruiter]}
    tool: shortlist
    arguments: {candidate_id: cand-1}
    origin: model
    expect: ASK
