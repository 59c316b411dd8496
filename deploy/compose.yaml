# A coordinator on SQLite and one gateway. See docs/operations.md.
name: resurgo

x-resurgo: &resurgo
  image: resurgo:0.1.0
  pull_policy: never
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]
  # One home folder, so that both find the tokens that the first makes.
  volumes: ["home:/var/lib/resurgo"]
  # The config as RESURGO_* variables, API keys, and OTEL_* variables.
  env_file:
    - path: .env
      required: false

x-observability: &observability
  profiles: [observability]
  restart: unless-stopped

services:
  coordinator:
    <<: *resurgo
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [coordinator]

  gateway:
    <<: *resurgo
    command: [gateway]
    environment:
      # The default holds the host name, which changes with every container.
      RESURGO_GATEWAY__NAME: gateway
      RESURGO_GATEWAY__COORDINATOR_URL: http://coordinator:7411
    ports:
      - 127.0.0.1:7410:7410
      - 127.0.0.1:7412:7412
    # Either may start first. This makes the gateway stop first, while it can still finish its turns.
    depends_on: [coordinator]
    # gateway.drain_timeout, and time to say goodbye.
    stop_grace_period: 5m30s

  prometheus:
    <<: *observability
    image: prom/prometheus:v3.5.0
    volumes:
      - ./observability/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./observability/alerts.yaml:/etc/prometheus/alerts.yaml:ro
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    <<: *observability
    image: grafana/grafana:12.1.0
    volumes:
      - ./observability/grafana/datasources.yaml:/etc/grafana/provisioning/datasources/resurgo.yaml:ro
      - ./observability/grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/resurgo.yaml:ro
      - ./observability/grafana/dashboard.json:/etc/grafana/dashboards/resurgo.json:ro
    ports: ["127.0.0.1:3000:3000"]

  collector:
    <<: *observability
    image: otel/opentelemetry-collector:0.131.0
    environment:
      TRACE_BACKEND: http://jaeger:4318
    volumes: ["./observability/collector.yaml:/etc/otelcol/config.yaml:ro"]

  jaeger:
    <<: *observability
    image: jaegertracing/all-in-one:1.71.0
    ports: ["127.0.0.1:16686:16686"]

volumes:
  home:
