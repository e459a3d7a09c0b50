# docs/guides/21-kubernetes.md explains these. Copy your desk to `desk/` beside this file first.

# Built from the repository's Dockerfile, such as registry.example.com/tidegate:1.
image: ""
imagePullSecrets: []

kafka:
  bootstrapServers: ""
  # SCRAM-SHA-512, SCRAM-SHA-256 or PLAIN read the key `password` of each user's Secret.
  # mtls reads `user.crt` and `user.key`. desk leaves the login to the desk's own settings.
  login: SCRAM-SHA-512
  tls: true
  # A Secret with the key `ca.crt`. Without it the system's authorities are trusted.
  caSecret: ""

# Each workload, and the job, starts from these.
defaults:
  enabled: true
  replicas: 1
  # Default: tidegate-NAME, as `tidegate topics acls` prints it.
  kafkaUser: ""
  # Default: the user's name.
  kafkaSecret: ""
  # Secrets whose keys become environment variables: API keys, tools' tokens, notify's URLs.
  secrets: []
  env: {}
  serviceAccountName: ""
  # Longer than kafka.drain_timeout (20s) and the 15 s that a worker then needs to leave.
  stopSeconds: 60
  # Time to load a model, or to restore state.
  startSeconds: 1800
  resources:
    requests: {cpu: 250m, memory: 512Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}

# `decision` and `draft` run only if the desk has models, and `notify` only if it has `notify`.
# With `enabled: false` a workload is left out.
workloads:
  intake: {}
  # `storage` is a volume for local state, which only shortens restarts. "" does without.
  router: {storage: 10Gi}
  gateway: {storage: 10Gi}
  dispatcher: {storage: 10Gi}
  decision: {}
  draft: {}
  notify: {}
  # The HTTP API, MCP and the console.
  serve: {kafkaUser: tidegate-server}

storageClassName: ""

# Runs `tidegate topics apply` before each install and upgrade.
topicsJob:
  kafkaUser: tidegate-admin
