# A desk with tools and no models. Requests name their operation, and text goes to a person.
# ${NAME:-default} reads an environment variable. Paths are relative to this file.

policy:
  version: 1 # Raise it with each change.

# Replace these two with your own, or print yours with `tidegate tools import`.
tools:
  get_account:
    description: Get an account and its balance.
    promise: read_only
    arguments:
      properties:
        account_id: &account_id {type: string, pattern: "^[a-z0-9-]{1,64}$"}
      required: [account_id]
    adapter:
      kind: rest
      method: GET
      url: ${API_URL:-http://127.0.0.1:8000}/accounts/{account_id}

  close_account:
    description: Close an account.
    promise: none # Say honours_keys if the API ignores a repeated Idempotency-Key.
    arguments:
      properties:
        account_id: *account_id
      required: [account_id]
    adapter:
      kind: rest
      url: ${API_URL:-http://127.0.0.1:8000}/accounts/{account_id}/close
