# The example desk on Apache Kafka, for trying out: one broker, no TLS, and a console that lets you be anyone.
#   docker compose up --build
# Kafka is at 127.0.0.1:9092, the console at http://127.0.0.1:8300 and traces at http://127.0.0.1:16686.
name: tidegate

x-tidegate: &tidegate
  build:
    context: .
    args: {EXTRAS: local}
  environment:
    TIDEGATE_BOOTSTRAP_SERVERS: kafka:19092
    TIDEGATE_CONFIG: /opt/tidegate/lib/python3.11/site-packages/tidegate/example
    TIDEGATE_IDENTITY__MODE: trusted
    TIDEGATE_SHOP_URL: http://shop:8400
    OTEL_EXPORTER_OTLP_ENDPOINT: http://traces:4318
    OTEL_METRICS_EXPORTER: none # Jaeger takes only traces.
  init: true

x-stage: &stage
  <<: *tidegate
  depends_on:
    topics: {condition: service_completed_successfully}
  volumes:
    - state:/var/lib/tidegate
    - models:/home/tidegate/.cache
  restart: unless-stopped
  stop_grace_period: 60s

services:
  kafka:
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-cluster.sh, cluster-id, --bootstrap-server, "kafka:19092"]
      interval: 5s
      timeout: 20s
      retries: 30

  topics:
    <<: *tidegate
    command: [topics, apply]
    depends_on:
      kafka: {condition: service_healthy}

  shop:
    <<: *tidegate
    command: [shop, --host, 0.0.0.0, --dir, /var/lib/tidegate/shop]
    volumes: ["shop:/var/lib/tidegate"]

  intake: {<<: *stage, command: [run, intake]}
  router: {<<: *stage, command: [run, router]}
  decision: {<<: *stage, command: [run, decision]}
  draft: {<<: *stage, command: [run, draft]}
  gateway: {<<: *stage, command: [run, gateway]}
  dispatcher: {<<: *stage, command: [run, dispatcher]}

  console:
    <<: *stage
    command: [console, --demo, --host, 0.0.0.0, --port, "8300"]
    ports: ["127.0.0.1:8300:8300"]
    volumes: []

  traces:
    image: jaegertracing/jaeger:2.10.0
    ports: ["127.0.0.1:16686:16686"]

volumes:
  state:
  models:
  shop:
