# The example desk: customer support for a fictional shop.
# ${NAME:-default} reads an environment variable. Paths are relative to this file.

policy:
  directory: policy
  version: 1 # Raise it with each change, and running workers take up the new rules.
  attributes:
    orders: strings
  model_roles: [agent]

routing:
  instructions: How should the support desk of an online shop handle this message?
  options:
    lookup: It only asks where one order is, or what its status is.
    draft: A written reply will do, such as an apology, thanks, or an answer about products or policy.
    review: It needs a person, because it is about money, changes, accounts or the law, or is unclear.
  margin: 0.2
  # spot_check: 0.02 # A person also sees this share of automatic answers, afterwards.

lookup:
  # With no `intents`, this answers every lookup that no other entry lists.
  - tool: get_order
    arguments: &order_number
      # 4 to 9 digits that are no part of an amount, a date or a longer code.
      order_id: '(?<![\w$€£])(?<!\w[-/])(?<![0-9][.,:])([0-9]{4,9})(?!\w|[-/.,:][0-9])'
    # What customers call it, so that a postcode or an invoice's number is not taken for it.
    called: &order_words
      order_id: [order, parcel, package, shipment, delivery, purchase, ord, pkg,
        Bestellung, Bestellnummer, Auftrag, Paket, Lieferung, Sendung,
        pedido, paquete, compra, envío, commande, colis, livraison]
    ask: &which_order
      en: Which order is it? Please send its number.
      de: Um welche Bestellung geht es? Bitte senden Sie uns die Bestellnummer.
      es: ¿De qué pedido se trata? Por favor, envíenos su número.
      fr: De quelle commande s'agit-il ? Merci de nous envoyer son numéro.
    reply:
      en: "Order {order_id} ({item}) is {status}."
      de: "Status der Bestellung {order_id} ({item}): {status}."
      es: "Estado del pedido {order_id} ({item}): {status}."
      fr: "État de la commande {order_id} ({item}) : {status}."
    translations:
      de: {processing: in Bearbeitung, shipped: versandt, delivered: zugestellt, delayed: verspätet}
      es: {processing: en preparación, shipped: enviado, delivered: entregado, delayed: retrasado}
      fr: {processing: en préparation, shipped: expédiée, delivered: livrée, delayed: retardée}

  - tool: get_order
    intents: [order_contents]
    arguments: *order_number
    called: *order_words
    ask: *which_order
    reply:
      en: "Order {order_id} contains: {item}."
      de: "Die Bestellung {order_id} enthält: {item}."
      es: "El pedido {order_id} contiene: {item}."
      fr: "La commande {order_id} contient : {item}."

tools:
  get_order:
    description: Get the status, item and total of an order.
    arguments:
      properties:
        order_id: &order_id {type: string, pattern: "^[1-9][0-9]{3,8}$"}
      required: [order_id]
    promise: read_only
    partition_by: order_id
    timeout: 5s
    retry: {attempts: 4}
    adapter:
      kind: rest
      method: GET
      url: ${TIDEGATE_SHOP_URL:-http://127.0.0.1:8400}/orders/{order_id}

  refund_order:
    description: Refund part or all of an order, in cents.
    arguments:
      properties:
        order_id: *order_id
        amount_cents: {type: integer, minimum: 1}
      required: [order_id, amount_cents]
    promise: honours_keys
    key_ttl: 24h
    timeout: 5s
    partition_by: order_id
    reads:
      order: {tool: get_order, arguments: {order_id: args.order_id}}
    facts:
      paid_cents: {type: integer, value: order.total_cents}
      refunded_cents: {type: integer, value: "order.?refunded_cents.orValue(0)"}
      elsewhere_cents: {type: integer, value: "order.?refunded_elsewhere_cents.orValue(0)"}
    limits:
      refunded_24h: {sum: amount_cents, window: 24h}
      refunded: {sum: amount_cents, window: forever}
    amendable: {amount_cents: lower}
    adapter:
      kind: rest
      url: ${TIDEGATE_SHOP_URL:-http://127.0.0.1:8400}/refunds
      ask:
        url: ${TIDEGATE_SHOP_URL:-http://127.0.0.1:8400}/refunds/{dedup_key}

  cancel_shipment:
    description: Ask the carrier to stop an order's shipment.
    arguments:
      properties:
        order_id: *order_id
      required: [order_id]
    promise: none # The carrier ignores keys and cannot be asked.
    partition_by: order_id
    timeout: 2s
    adapter:
      kind: rest
      url: ${TIDEGATE_SHOP_URL:-http://127.0.0.1:8400}/shipments/cancel

  add_note:
    description: Add an internal note to an order.
    arguments:
      properties:
        order_id: *order_id
        note: {type: string, minLength: 1, maxLength: 4000}
      required: [order_id, note]
    partition_by: order_id
    adapter:
      kind: mcp
      url: ${TIDEGATE_SHOP_URL:-http://127.0.0.1:8400}/mcp

  send_email:
    description: Email the customer of an order.
    arguments:
      properties:
        order_id: *order_id
        body: {type: string, minLength: 1, maxLength: 20000}
      required: [order_id, body]
    partition_by: order_id
    adapter:
      kind: event

decision:
  providers:
    - kind: local
      # For messages in other languages (470 MB):
      # encoder: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
      questions:
        route: examples/routes.jsonl
        injection: examples/injection.jsonl
        urgency: examples/urgency.jsonl
  guards:
    # The local model drifts towards 0.45 on any unfamiliar text, however harmless.
    injection: &injection {clear_below: 0.45}
  urgency: {}

draft:
  # Embedded, with no key. For a hosted model, give its name, base_url and api_key_env.
  model: SmolLM2-360M-Instruct
  instructions: >-
    You write short, friendly messages to the customers of an online shop.
    Use two sentences at most.
  temperature: 0
  max_tokens: 256
  screening:
    guards: {injection: *injection}
  # A model this small loses its way among tools, so it sees one at most, on a close match.
  # Remove `tools` for a larger model.
  tools:
    keep: 1
    relevance: {threshold: 0.6}
  grounding:
    keep: 1
    folders:
      policies:
        path: documents/policies
        description: Policies on returns, refunds, cancellation and the warranty.
      shop:
        path: documents/shop
        description: Shipping costs, delivery countries, payment methods and opening hours.

evaluation:
  data: evaluation/requests.jsonl
  principal: {id: evaluation, roles: [support]} # Sends the rows that name nobody.
  outputs:
    get_order: {status: shipped, item: Desk lamp, total_cents: 125000}
