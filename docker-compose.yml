# docker compose up                            replays a simulated shop
# COMBK_LOG=clicks.csv docker compose up       replays your log
#
# The console is at http://127.0.0.1:8050, Grafana at http://127.0.0.1:3000, and Kafka at 127.0.0.1:9092.
# See docs/compose.md.
name: combk

# A name without a value is passed on from your shell or .env, where it is set.
x-settings: &settings
  COMBK_BROKER: kafka:19092
  COMBK_HOST: 0.0.0.0
  COMBK_PORT: 8040
  COMBK_STATE: /var/lib/combk/state
  # Delivered clicks are counted for this share of the users. A replay is small, so it takes a large one.
  COMBK_AUDIT: ${COMBK_AUDIT:-0.5}
  COMBK_K:
  COMBK_W:
  COMBK_PERIOD:
  COMBK_INTERVAL:
  COMBK_REST:
  COMBK_OBJECTIVE:
  COMBK_GROUPS:
  COMBK_HOLDOUT:
  COMBK_EXPLORE:
  COMBK_EVENT_NAME:
  COMBK_PARTITIONS:

x-combk: &combk
  build: .
  init: true
  environment: *settings
  cap_drop: [ALL]
  depends_on:
    kafka:
      condition: service_healthy

x-service: &service
  <<: *combk
  restart: unless-stopped
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import os, urllib.request as r; r.urlopen(f"http://127.0.0.1:{os.environ['COMBK_PORT']}/readyz")
    interval: 10s
    timeout: 5s
    start_period: 2m

services:
  kafka:
    image: apache/kafka:4.3.1
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    # One KAFKA_* variable replaces the image's whole configuration, so all of it is here.
    environment:
      CLUSTER_ID: Y29tYmstY29tcG9zZS0wMQ
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INTERNAL://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 1
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      # The broker opens its port once it can serve. Its own tools would start a JVM at every check.
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/19092"]
      interval: 2s
      timeout: 5s
      start_period: 2m

  replay:
    <<: *combk
    # `log` is the simulated one, in the image. `log-own` is COMBK_LOG, a file or a folder.
    command: [replay, "/opt/combk/log${COMBK_LOG:+-own}"]
    volumes:
      - type: bind
        source: ${COMBK_LOG:-./.dockerignore} # a mount needs a source, even when nothing reads it
        target: /opt/combk/log-own
        read_only: true
        bind:
          create_host_path: false
    environment:
      <<: *settings
      COMBK_DURATION: ${COMBK_DURATION:-2h}
      COMBK_SPEED:
      COMBK_APPEND:
      COMBK_FORMAT:
      COMBK_COLUMN:
      COMBK_HEADER:
      COMBK_TIME_FORMAT:
      COMBK_DECIMAL:
      COMBK_SEPARATOR:
      COMBK_ENCODING:

  # A worker's state is a copy of a topic, so it needs no volume: `--scale worker=3` is safe.
  worker:
    <<: *service
    command: [worker]

  selector:
    <<: *service
    command: [selector]

  trainer:
    <<: *service
    command: [trainer]

  api:
    <<: *service
    command: [api, --token-file, /var/lib/combk/token]
    cpu_shares: 4096 # four times the others': a shopper is waiting
    ports: ["127.0.0.1:8040:8040"]
    volumes: ["api:/var/lib/combk"]

  # Other containers can reach its port, so it has a sign-in. The first is `admin`, with the password that
  # `docker compose exec console cat accounts.toml.first-password` prints.
  console:
    <<: *service
    command: [console]
    ports: ["127.0.0.1:8050:8050"]
    volumes: ["console:/var/lib/combk"]
    environment:
      <<: *settings
      COMBK_PORT: 8050
      COMBK_ACCOUNTS: /var/lib/combk/accounts.toml
      COMBK_CONSOLE_DIR: /var/lib/combk/console

  prometheus:
    image: prom/prometheus:v3.13.2
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./ops/monitoring/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:9090/-/ready"]
      interval: 10s
      timeout: 5s
      start_period: 1m

  # Anyone who can reach the port may look. There is no account, so nobody can change anything.
  grafana:
    image: grafana/grafana:12.3.1
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./ops/monitoring/grafana/datasources:/etc/grafana/provisioning/datasources:ro
      - ./ops/monitoring/grafana/dashboards:/etc/grafana/provisioning/dashboards:ro
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/combk.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    depends_on: [prometheus]
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:3000/api/health"]
      interval: 10s
      timeout: 5s
      start_period: 1m

volumes:
  kafka:
  api:
  console:
  prometheus:
