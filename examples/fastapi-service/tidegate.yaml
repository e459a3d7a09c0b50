# Delete the tools that you do not need, and narrow the arguments.
# The document names no host: set TICKETS_URL, or import with --base-url.
tools:
  open_ticket:
    description: Open Ticket
    arguments:
      properties:
        notify: {type: boolean, default: false}
        subject: {type: string, maxLength: 200, minLength: 1}
        priority:
          type: string
          enum: [low, high]
          default: low
        contact:
          anyOf:
          - {$ref: '#/$defs/Contact'}
          - {type: 'null'}
      required: [subject]
      $defs:
        Contact:
          properties:
            name: {type: string}
            email:
              anyOf:
              - {type: string}
              - {type: 'null'}
          type: object
          required: [name]
    promise: none
    adapter: {kind: rest, method: POST, url: '${TICKETS_URL:-http://127.0.0.1:8000}/tickets', query: '{?"notify": args.?notify}'}

  get_ticket:
    description: Get Ticket
    arguments:
      properties:
        number: {type: integer}
      required: [number]
    promise: read_only
    adapter: {kind: rest, method: GET, url: '${TICKETS_URL:-http://127.0.0.1:8000}/tickets/{number}'}
