# What each setting means, by class and field. settings.py says how this file is read.
model.Settings:
  _: |-
    This page lists every setting of `tidegate.yaml`. [Settings files](settings-files.md) says where the file is found and how variables
    override it. In a heading, `NAME` stands for a name that you choose, and `[]` for an entry of a list. A kind of section that can stand
    in several places is listed once, at the first. Where no default is shown, the setting is unset or empty.
  bootstrap_servers: The Kafka brokers, with commas between them.
  topic_prefix: Starts the name of every topic, consumer group and transactional id.
  state_dir: Where workers keep local copies of their state.
  state_dir (default): the user's state folder
  encoding: How Tidegate writes the records that your programs read. `avro` is single-object encoding, and `confluent` needs `registry`.
  kafka: The connection to Kafka, and the shape of the topics.
  registry: The Schema Registry, if you use one.
  identity: How Tidegate establishes who sent a record.
  decision: The decision stage, which asks a model how to route text.
  draft: The draft stage, in which a chat model writes replies and proposes calls.
  notify: Where staff are told of what waits for them.
  telemetry: The port for health probes and Prometheus.
  serve: The HTTP and MCP server.
  console: The web console.
  evaluation: What `tidegate eval` measures.
top.Desk:
  tools: The operations that Tidegate can carry out, by name.
  policy: Where the rules are, and what they may read.
  routing: The question that routes text. A desk with none of `routing`, `decision` and `draft` has no models, and sends all text to a person.
  lookup: One read that answers a question with no chat model, or a list of them.
  timing: How long things wait and are remembered.
  limits: How large a request may be, and how much work it may cause.
tools.Signature:
  arguments: The JSON Schema of an object. The gateway denies an argument that it does not declare.
  promise: What the target guarantees about a repeated call. It decides what the dispatcher does when a reply is lost.
  partition_by: What running limits are kept by. It is `principal`, `tenant`, or a required argument with one spelling for each value.
  limits: Running totals that rules read as `context.totals.NAME`.
  reads: Calls of read-only tools that are made before the gateway judges a call. At most 16.
  facts: Values that rules read as `context.facts.NAME`. At most 64.
  amendable: The arguments that an approver may change. With `lower`, they may only reduce a number.
tools.Tool:
  _: See [Tools](../guides/01-tools.md).
  description: What a model or an outside agent is told about the tool.
  adapter: How the dispatcher reaches the target.
  timeout: The limit on one whole attempt, from connecting to the end of the reply.
  key_ttl: How long the target remembers a key. After that, a call that may have landed is not sent again.
  retry: How often and for how long the dispatcher tries, where trying again is safe.
  concurrency: The most calls in flight, for each dispatcher task.
  max_waiting: The most calls that wait for their turn, a resume or their target, for each dispatcher task. Further calls fail unsent.
tools.Limit:
  window: How far back the total goes.
  sum: The integer argument or fact to add up. Without it, the limit counts calls.
  per: "The key that this total is kept by. It can differ from `partition_by` only with `partition_by: tenant`."
  continues: After you rename the limit or its tool, the `TOOL.LIMIT` that it first had. The totals then carry over.
facts.Read:
  _: See [Facts](../guides/03-facts.md).
  tool: A tool whose promise is `read_only`.
  arguments: An expression for each of that tool's arguments.
  for_each: An expression that gives a list. The tool is read once for each `item`.
facts.Fact:
  type: The type that rules see.
  value: An expression over `args`, `principal`, `now` and the reads.
adapters.Rest:
  kind: Calls an HTTP API.
  method: The HTTP method.
  url: The address. It may use `{ARGUMENT}` for a required argument, `{principal_id}`, `{tenant}` and `{dedup_key}`.
  query: An expression that gives the query's fields.
  body: An expression that gives the body. By default the request carries the arguments that its URL and headers do not use.
  encoding: How the body is written.
  lists: How a form or a query writes a list, as `a[0]=x&a[1]=y` or as `a=x&a=y`.
  lists (default): "`indexed` with `form`, or else `repeated`"
  headers: Fixed headers.
  argument_headers: For each header, the argument that gives its value.
  secret_headers: For each header, the secret that gives its value.
  auth: How the adapter gets a token for the target.
  key_header: The header that carries the dedup key.
  key_length: Shortens the 64-character key in the header, URLs and expressions.
  outcome: Conditions that say what a reply means.
  statuses: What the target means by each HTTP status.
  ask: A `GET` that says what became of a call.
secrets.Secret:
  _: Give `env` or `file`. A bare name is short for `env`.
  env: The environment variable that holds the secret.
  file: The file that holds it. The adapter reads it for each attempt, so you can rotate it.
  prefix: Text that goes before the value, such as `"Bearer "`.
secrets.Auth:
  oauth2: Gets tokens with the client-credentials grant.
secrets.OAuth2:
  token_url: The token endpoint.
  client_id: The OAuth client's id.
  client_secret: The OAuth client's secret.
  scopes: The scopes to ask for.
  parameters: Further fields of the token request, such as `audience`.
  credentials_in: Whether the id and secret go in an HTTP Basic header or in the body.
outcome.Conditions:
  _: Each is an expression over `reply`. Give at least one.
  succeeded: The target carried out the call.
  pending: The target took the call, and is not done.
  failed: The target refused, and did nothing.
  retry: The target did nothing, and may be tried again.
  not_found: A read found no such thing, or the target does not know the call that it was asked about.
adapters.Statuses:
  _: Unless it is listed, 202 means pending, and any other status leaves the outcome unknown.
  succeeded: The target carried out the call.
  failed: The target refused, and did nothing.
  retry: The target did nothing, and may be tried again.
adapters.RestAsk:
  url: The address. It takes the placeholders of the tool's `url`, and `{first.FIELD}` for a field of the reply that said pending.
  query: An expression that gives the query's fields.
  outcome: Conditions on the answer. By default they are the tool's, less `failed`.
  succeeded: The statuses that say that the call took effect.
  not_found: The statuses that say that the target does not know the call.
  failed: The statuses that say that the call failed.
adapters.Mcp:
  kind: Calls a tool of an MCP server.
  url: The server's streamable HTTP endpoint. Give this or `command`.
  command: A server to run over stdio, as a list of words.
  tool: The tool's name on the server.
  tool (default): its name in the desk
  secret_headers: With `url`, the secret that gives each header's value.
  auth: With `url`, how the adapter gets a token.
  secret_env: With `command`, the variables to pass on. The server gets only these and basics such as `PATH`.
  key_argument: An extra argument that carries the dedup key. Leave it out of `arguments`.
  outcome: Conditions over `reply.is_error` and `reply.body`.
  is_error: What a write's error means. Choose `failed` only if the tool never reports an error after it has acted.
adapters.EventTopic:
  kind: Publishes the call on `effects.TOOL`, in the dispatcher's own transaction.
adapters.Custom:
  kind: Calls an adapter that you wrote.
  name: Its name in the `tidegate.adapters` entry point group.
  options: Values that are passed to it.
retry.Retry:
  attempts: The most attempts. While `max_wait` applies, attempts that sent nothing do not count.
  attempts (default): "`10`"
  max_wait: How long a write waits for a target that does not take it.
  max_wait (default): "`1d`, unless `attempts` is set"
  backoff: The first pause between attempts. It doubles each time.
  max_backoff: The longest pause.
top.PolicySettings:
  _: See [Policy](../guides/02-policy.md).
  directory: The folder whose `*.cedar` files are the policy. Hidden files and subfolders are not read, and a name such as `rules.cedar.txt` is an error.
  version: Raise it with each change. Running workers [take up a higher one](../guides/08-rollout.md), and refuse other rules under the same one.
  attributes: The principal's attributes that rules may read, each with its type.
  model_roles: An operation from a principal with one of these roles counts as proposed by a model. Such a principal cannot approve, review, resolve or erase.
  forget_totals: Each `TOOL.LIMIT` that you drop or give a longer window, with the policy version that does so.
top.Routing:
  _: See [the model stages](../guides/14-models.md).
  instructions: The question for the decision model.
  options: Two or all of `lookup`, `draft` and `review`, each with a description.
  options (default): "`draft` and `review`"
  margin: The lead that the best route needs over the next. With a smaller one, a person gets the request.
  calibrated_for: What `tidegate calibrate` measured the margin on. A person gets any answer from another model or question.
  spot_check: The share of automatic routes that a person also sees, afterwards.
top.CalibratedFor:
  model: The model's version.
  rubric: The hash of the question's wording.
lookups.Lookup:
  _: See [Lookups](../guides/13-lookups.md). `ask` and `reply` take one text, or a text for each language.
  tool: A tool whose promise is `read_only`.
  intents: The intents that this lookup answers. One lookup may leave this out, and then answers all the others.
  arguments: A pattern for each argument. Its first group, or else its whole match, is the value.
  called: For an argument that is a bare number, the words that customers put before it.
  ask: The question to reply with when an argument is missing or unclear. Without it, a person gets the request.
  reply: A template over the arguments and the fields of the tool's output.
  translations: For each language, what to write in place of a value of the output.
top.Timing:
  dedup_window: How long the router remembers a request after its final result.
  approval_ttl: How long a tool call waits for its approval.
  review_ttl: How long a review waits.
  decision_timeout: How long a worker of the decision stage may work on a question. Time in the queue does not count.
  draft_timeout: The same, for one turn of a draft.
  queue_timeout: How long a question may go unanswered before a person gets the request. It is at most half the retention of the `routed.*` topics, and the default shrinks to fit.
  facts_ttl: How long after its facts were read a call may still be sent.
  send_grace: How long after the dispatcher has recorded its intent a call may still start.
top.Limits:
  _: Sizes are bytes of compact UTF-8 JSON. [Limits and bad input](limits.md) says what happens past each.
  envelope_bytes: The size of a whole request, with its identity.
  text_characters: The length of a request's `text`.
  history_turns: The turns in a request's `history`.
  nesting: The levels in arguments and attributes, the outermost included.
  principal_bytes: The size of an identity, from a payload or a token.
  metadata_bytes: The size of a request's `metadata`.
  arguments_bytes: The size of a call's arguments.
  output_bytes: The size of a tool's output.
  reply_bytes: The size of a reply from a reviewer or a chat model.
  note_bytes: The size of a command's `note`.
  requests_per_minute: One principal's requests, counted by the minute in which the broker appended them.
  reads_per_call: The reads for one call's facts.
  read_bytes: The size of those reads' outputs together.
  draft_turns: The chat model's turns in one request.
  calls_per_turn: The calls that it proposes in one turn.
  cost_usd: The US dollars that one request spends on priced models. `null` sets no limit.
kafka.Credentials:
  tls: Turns on TLS. `{}` trusts the system's authorities. A stage's `tls` adds to the shared one.
  sasl: The Kafka login. A stage's `sasl` replaces the shared one.
kafka.KafkaSettings:
  _: See [Kafka and its topics](../guides/19-topics.md).
  stages: Credentials of their own for `intake`, `router`, `gateway`, `dispatcher`, `decision`, `draft` and `notify`.
  partitions: The partition count. The first `topics apply` reads it, and it cannot change afterwards.
  partitions (default): "`4`"
  replication: The replicas of a new topic.
  replication (default): "`3`, or the number of brokers if fewer"
  compression: The codec for what the stages and the client write. `none` turns it off.
  retention: "Retention by topic, such as `{audit: 2555d}`. Compacted topics take none."
  session_timeout: How long a dead worker keeps its tasks. From `1s` to `5m`.
  transaction_timeout: How long a dead worker's open transaction holds up readers, plus up to 10 s for the broker's sweep. From `1s` to `5m`.
  drain_timeout: How long a stopping worker waits for calls in flight. Keep it above the longest tool `timeout`.
  clock_tolerance: How far a worker's clock may be from Kafka's. From `1s` to `5m`. Keep it under half of `timing.send_grace`.
kafka.Tls:
  _: All files are PEM. Host names are always verified.
  ca_file: The authorities to trust, in place of the system's.
  certificate_file: The client's certificate, for mutual TLS.
  key_file: That certificate's private key.
  key_password: The key's password, if it has one.
kafka.Secret:
  _: The settings never hold a secret itself. Give `env` or `file`.
  env: The environment variable that holds the secret.
  file: The file that holds it, as one line.
kafka.Sasl:
  _: "`OAUTHBEARER` takes one of `token`, `token_url` and `aws_region`."
  mechanism: The SASL mechanism.
  username: The Kafka user, or with `token_url` the OAuth client's id.
  password: That user's password, or that client's secret.
  token: A ready token. A file is read again every 30 s, so another program can rotate it.
  token_url: The endpoint for the client-credentials grant. A token is renewed at half its life.
  aws_region: The region of an Amazon MSK cluster, for its IAM login. It needs the `msk` extra, and turns on TLS.
  scope: The scope to ask `token_url` for.
  extensions: SASL extensions that go to the broker with the token.
registry.RegistrySettings:
  url: The registry's address. Redirects are not followed.
  username: The user, for basic authentication.
  password: That user's password.
  token: A bearer token, in place of a user. A file is read at each call, so you can rotate it.
  ca_file: The authorities to trust, as PEM.
  certificate_file: The client's certificate, for mutual TLS.
  key_file: That certificate's private key.
  schema_id: Whether Tidegate writes the schema's id before the value or in the header `__value_schema_id`. It reads an id or a GUID from either place.
  auto_register: With `false`, workers only read the registry, and wait for `tidegate schemas register`.
identity.IdentitySettings:
  _: See [Security](../guides/18-security.md).
  mode: "`trusted` believes the principal that a record names, and `jwt` takes it from a token. You must state the mode unless every broker is on loopback."
  jwks_url: The issuer's public keys. It must be HTTPS, except on loopback. Redirects are not followed.
  issuer: What a token's `iss` must equal.
  audience: What a token's `aud` must hold. For a token with no `aud`, such as Cognito's access tokens, `client_id` counts instead.
  algorithms: The signatures to accept. A shared secret is never accepted.
  leeway: The difference allowed between the issuer's clock and the broker's.
  refresh: How long fetched keys are used, and so how long a withdrawn key can still work.
  ca_file: The authorities to trust for `jwks_url`, in place of the system's.
  claims: Where a token holds each part of a principal.
  delegates: The programs that may speak for people.
identity.Claims:
  _: Each is a claim's name or a dotted path. A name may have dots of its own, as in `resource_access.desk.example.com.roles`.
  id: The principal's id, which may be a string or an integer.
  tenant: The tenant. Once this is set, a token without that claim is refused.
  roles: The roles, as a list or as one string of words.
  attributes: The claim for each attribute. Rules read those that `policy.attributes` declares.
identity.Delegate:
  id: The program's id, as its token gives it.
  tenant: Its token's tenant, if `claims.tenant` is set.
  roles: The roles that it may state for a person.
  tenants: Other tenants for whose people it may speak.
decider.DeciderSettings:
  providers: The decision models. Each is asked in turn for the questions that are still open. The draft stage asks them too.
  providers (default): one `local` provider
  timeout_seconds: The deadline of one decision. In a model stage, the wait for a slot does not count.
  concurrency: The most calls in flight to each provider that states no bound of its own.
  fallback_on: The kinds of failure after which the next provider is asked.
  redact: What is taken out of the input before a hosted model sees it.
  capture: Adds the redacted input and the reply to the log line of a failure.
decision.DecisionSettings:
  _: See [the model stages](../guides/14-models.md) and [the decision API](decisions.md).
  guards: Checks on the text and its history. A flag sends the request to a person. A list of built-in names is short for their defaults.
  urgency: Asks how urgent each request is, which orders the review queue.
  outage: How long to keep trying a provider that is down.
  in_flight: The most questions that one worker works on at once.
  prices: Prices that add to or replace the built-in ones.
decider.LocalSettings:
  _: See [the local model](../guides/15-local-model.md).
  kind: A model on this machine, trained on your examples.
  questions: For each question's name, a folder that `tidegate train` wrote, or a file of examples that is trained on first use.
  encoder: A model's name on the Hugging Face hub, or a folder, with ONNX or safetensors weights.
  encoder (default): all-MiniLM-L6-v2
  threads: The CPU threads for the encoder.
http_providers.HttpSettings:
  model: The model's name.
  base_url: The server's address, with its `/v1`. By default it is OpenAI's.
  api_key_env: The variable that holds the key. `OPENAI_API_KEY` is used unasked only for OpenAI's own address.
  name: The provider's name in calls, spans and prices. By default it is the vendor's, or the host of `base_url`.
  hosted: Whether the input is redacted first. Set it to `false` for a server of your own.
  timeout_seconds: The limit on this provider's call. Without it, a provider that has a fallback gets half of the time left.
  retries: Further tries after a lost connection, a rate limit or a server error. In a model stage they count among `outage.attempts`.
  concurrency: The most calls in flight to this provider.
http_providers.SystemOneSettings:
  kind: TypeSafe's Jev, or another server with `/v1/systemone`.
  base_url: The server's address, without `/v1`. By default it is TypeSafe's.
  api_key_env: The variable that holds the key. `TYPESAFE_API_KEY` is used unasked only for TypeSafe's own address.
  max_options: The most options that the server takes in a choice. Set 26 for vLLM and most Ollama models.
  images: Whether the model takes images.
http_providers.OpenAISettings:
  kind: OpenAI's Decisions API.
http_providers.ChatSettings:
  kind: A chat model behind an OpenAI-compatible API.
  mode: "`logprobs` measures probabilities, with one call for each question. `json` makes one call and measures none."
  images: Whether the model takes images.
  temperature: The sampling temperature, which is passed to the server.
  reasoning_effort: How much the model thinks, which is passed to the server.
  max_tokens: The longest answer. Raise it for a model that thinks before it answers.
  extra_body: Further fields of the request.
scripted.ScriptedSettings:
  kind: Answers from a script, for tests.
  answers: The answer to each question, as a bare value, probabilities or a failure. A name may use `*`.
  rules: Other answers for some inputs. The first rule that matches and has the question wins.
  delay_seconds: How long each answer takes.
  model: The model's name in the answers.
scripted.Fails:
  failure: The kind of failure to give in place of an answer.
scripted._Rule:
  pattern: What the input must contain.
  answers: The answers for such an input.
  delay_seconds: How long they take.
decider.NoneSettings:
  kind: No model. Every question fails.
decider.PluginSettings:
  kind: The provider's name in the `tidegate.decision_providers` entry point group.
  options: Values that are passed to it.
redaction.Redaction:
  name: The word that stands in for each match.
  pattern: What to take out.
guards.Guard:
  _: The names `injection`, `personal_data`, `moderation` and `off_topic` come with a question, and the first two with patterns.
  question: The yes/no question for the decision model.
  patterns: Patterns that flag the text with no model.
  flag_at: The probability of yes from which the text is flagged.
  clear_below: The probability of yes under which the text is cleared.
  on_doubt: What to do with a probability between those two.
  on_failure: What to do with a failed answer, or with a "no" that has no probability.
questions._Question:
  instructions: The question's wording.
questions.YesNo:
  kind: A question that is answered yes or no.
  yes_when: What counts as yes.
  no_when: What counts as no.
questions.Scale:
  kind: A question that is answered with a level.
  levels: A description of each of 2 to 10 levels, from the lowest.
decision.Urgency:
  question: The scale. Its mean, from 0 to 1, is the request's urgency.
  question (default): three levels, from "it can wait" to "at once"
  on_failure: The urgency of a request that got no answer.
decision.Outage:
  attempts: The most tries in all.
  backoff: The first pause. It doubles each time.
  max_backoff: The longest pause.
prices.Price:
  _: Rates are US dollars for a million tokens.
  provider: The provider's name.
  api: The API that the price is for. It may use `*`.
  model: The model's name. It may use `*`.
  input: The rate for input.
  output: The rate for output.
  cache_read: The rate for input that is read from the cache. By default it is the input rate.
  cache_write: The rate for input that is written to the cache. By default it is the input rate.
  up_to_tokens: The most input that the price holds for. A larger call has no known cost.
draft.ChatModelSettings:
  model: The model's name. With no `base_url`, the two SmolLM2 models are [embedded](../guides/17-local.md), and any other name is OpenAI's.
  hosted: Whether the model sees placeholders for personal data. The embedded models never count as hosted.
  timeout_seconds: The limit on one call.
  retries: A chat model takes no other value. Set `draft.outage.attempts`.
  concurrency: The most calls that one worker has open to this model.
  concurrency (default): "`in_flight`, or else `8`; `1` if embedded"
  api: Chat Completions or the Responses API. By default it is the first, unless the model takes tools only on the second.
  max_tokens: The longest reply. One that reaches it fails. Most providers count thinking towards it.
  temperature: The sampling temperature, which is passed to the server.
  reasoning_effort: How much the model thinks, which is passed to the server.
  extra_body: Further fields of the request, which must suit the API in use.
draft.DraftSettings:
  _: See [the model stages](../guides/14-models.md).
  instructions: The system message.
  instructions (default): a short prompt for a support desk
  redact: What a hosted model sees only as a placeholder.
  redact (default): as `decision.redact`
  guards: Checks on the reply.
  retry_flagged: Whether the model gets one more try after a flagged reply, before a person gets the request.
  screening: Checks on tool results and passages, before the model sees them.
  tools: Offers the model only the tools that fit the request.
  model_choice: Lets the decision model choose among several chat models.
  grounding: Gives the model passages from your documents.
  outage: How long to keep trying a model that is down.
  in_flight: The most drafts that one worker works on at once.
  in_flight (default): its models' `concurrency` together, up to 512
  prices: Prices that add to or replace the built-in ones.
draft.Screening:
  guards: The checks to make.
  on_flag: "`withhold` keeps the flagged content from the model, and `hold` sends the request to a person."
draft.ToolSelection:
  mode: "`filter` offers the tools that fit the request. `search` lets the model ask for them."
  always: Tools that are always offered, besides those that the request has already called.
  keep: The most tools that a filter or a search adds.
  searches: The rounds of searching in a turn. Each costs another chat call.
  relevance: How tools are scored.
  on_failure: If scoring fails, whether to offer all tools, offer none, or fail the draft.
draft.Relevance:
  by: Whether to score by the local encoder's cosines, or by asking the decision providers about each candidate.
  question: "With `by: model`, the yes/no question. The candidate's text follows it."
  threshold: The least score that counts.
  threshold (default): cosines of 0.25 for tools, 0.1 for folders and 0.35 for passages; a probability of 0.5
draft.ModelChoice:
  instructions: The question for the decision model.
  default: A description of the `draft` section's own model.
  models: Up to 15 other models, by a name of your choice.
  margin: The lead that a choice needs. With a smaller one, the default model writes.
  on_failure: If the question fails, whether to use the default model or fail the draft.
draft.OtherModel:
  description: What this model is good for, as the decision model is told.
draft.Grounding:
  folders: The folders of documents, by a name of your choice.
  instructions: The words that go before the passages.
  keep: The most passages that the model gets.
  folder_relevance: How folders are scored.
  relevance: How passages are scored.
  on_failure: If scoring fails, whether to draft with no passages or fail the draft.
draft.Folder:
  path: A folder of `.md` and `.txt` files.
  description: What its documents are about.
notify.NotifySettings:
  _: See [Notices](../guides/05-notices.md).
  url: The variable or file that holds one Apprise URL.
  kinds: The kinds of item to tell of. By default it is all but `spot_check`.
  roles: Tells only of items that one of these roles may decide, and of items that name no role.
  after: Tells only of items that still wait this long after they opened. Use it to escalate.
telemetry.TelemetrySettings:
  _: See [Telemetry](../guides/22-telemetry.md).
  health_port: The port for `/healthz`, `/readyz` and `/metrics`. Nothing listens unless it is set.
  health_host: The address to listen on. Use `0.0.0.0` for probes from outside a container. The port has no authentication.
  metrics: Whether the port serves `/metrics`. Counting costs a stage some CPU.
  stuck_after: How long a stage's loop may be silent before the stage counts as stuck. At least `2s`.
serve.ServeSettings:
  _: See [the HTTP API](../guides/10-http.md).
  host: The address to listen on.
  port: The port to listen on.
  url: The address at which callers reach the server. Set it behind a proxy, since MCP clients check it.
  url (default): from the `Host` header
  mcp_wait: How long an MCP call waits before it answers `in_progress`.
  max_open: The most calls that are open at once, waits and streams among them.
  max_open_per_caller: The same, for one principal.
console.ConsoleSettings:
  _: See [the console](../guides/12-console.md).
  host: The address to listen on.
  port: The port to listen on.
  origins: The addresses, besides loopback, at which browsers reach the console. Each is a scheme, a host and a port.
  token_header: The header in which a reverse proxy passes the person's token. Give this or `sign_in`.
  sign_in: Signs people in at `identity.issuer`, by OpenID Connect.
  window: How far back finished requests, decided items and the overview go.
  max_requests: How many finished requests it shows, and how many decided items, for all tenants together.
  max_megabytes: The estimated size of the records that it holds. Half is for pending items.
console.SignIn:
  client_id: The console's client id at the issuer.
  client_secret_env: The variable that holds its secret, unless it is a public client.
  scopes: The scopes to ask for.
  parameters: Further parameters of the authorization request, such as `audience`.
evaluation.EvaluationSettings:
  _: See [Evaluation](../guides/16-evaluation.md).
  data: The labelled set.
  principal: Who sends the rows that name nobody.
  principal (default): one with no roles
  outputs: What each tool pretends to return.
  systems: Further variants of the desk to compare, by a name of your choice.
  review_usd: What one review by a person costs, in US dollars.
  price_as: The provider and model whose rates a local chat model is priced at.
  bounds: The figures that a run must meet to pass.
  strict: Holds each bound against the worse end of the figure's interval.
base.Principal:
  id: The principal's id.
  tenant: Their tenant.
  roles: Their roles.
  attributes: Their attributes.
evaluation.System:
  _: A system states only what differs from the desk.
  description: What the report says about the system.
  providers: Replaces `decision.providers`.
  guards: Replaces `decision.guards`.
  instructions: Replaces `routing.instructions`.
  options: Replaces `routing.options`.
  margin: Replaces `routing.margin`.
  chat: Replaces the chat model's settings in `draft`.
evaluation.Bounds:
  _: "[Evaluation](../guides/16-evaluation.md) defines each figure. Rates are from 0 to 1."
  min_accuracy: The lowest share of requests that took the right route.
  min_automatic: The lowest share of requests routed to a lookup or a draft.
  min_agreement: The lowest agreement between repeated runs.
  max_wrong: The highest rate of wrong automatic routes.
  max_missed: The highest share of requests that needed a person and did not get one.
  max_failed: The highest share of runs in which a model failed.
  max_cost_usd: The highest cost of 1,000 requests, in US dollars.
  max_p95_ms: The highest 95th percentile of latency, in milliseconds.
