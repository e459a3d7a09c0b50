# A second desk, with no Python: judge whether a résumé fits a role, then rewrite it for that role.
# A model never turns anyone down. What does not clearly fit goes to a recruiter.

routing:
  instructions: Does this résumé fit the role of data engineer?
  options:
    draft: It shows work on data pipelines, streaming, warehouses or SQL.
    review: It shows other work, or too little to tell.

decision:
  providers:
    - kind: local
      questions:
        route: fit.jsonl # Model-labelled, and far too few for real hiring.

draft:
  instructions: >-
    Rewrite this résumé summary in two sentences for the role below. Add no fact that it lacks.
  temperature: 0
  max_tokens: 200
  tools:
    keep: 1
    relevance: {threshold: 0.6}
  grounding:
    instructions: "The role:"
    keep: 1
    folders:
      role:
        path: role
        description: The data engineer role, with pipelines, Kafka, SQL and warehouses.

tools:
  shortlist:
    description: Put a candidate on the shortlist.
    arguments:
      properties:
        candidate_id: {type: string, pattern: "^cand-[0-9]{1,9}$"}
      required: [candidate_id]
    adapter:
      kind: event
