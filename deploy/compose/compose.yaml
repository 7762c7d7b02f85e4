# The whole kit on one machine, with a workload in which a holder is frozen every two minutes.
#
#   docker compose -f deploy/compose/compose.yaml up --build
#
# Nothing here asks for a password, so every port is published on loopback only.
name: lockdog

x-lockdog: &lockdog
  build:
    context: ../..
    dockerfile: deploy/Dockerfile
  environment:
    REDIS_URL: redis://redis:6379
  depends_on:
    redis:
      condition: service_healthy
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  redis:
    image: redis:8-alpine
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      retries: 15

  workload:
    <<: *lockdog
    command: [demo, workload, --lease, 30s]

  agent:
    <<: *lockdog
    command: [agent, --hold-limit, 10m]
    ports: ["127.0.0.1:19121:19121"]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ../../alerts/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../../alerts/lockdog.rules.yml:/etc/prometheus/lockdog.rules.yml:ro
    ports: ["127.0.0.1:9090:9090"]

  alertmanager:
    image: prom/alertmanager:v0.28.1
    volumes:
      - ../../alerts/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
    ports: ["127.0.0.1:9093:9093"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/lockdog/dashboards/overview.json
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/lockdog.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/lockdog.yml:ro
      - ../../dashboards:/etc/lockdog/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
