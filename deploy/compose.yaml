# Truenear and a Prometheus that watches it, both published on loopback only.
#
#   export TRUENEAR_API_KEY=$(openssl rand -hex 24) TRUENEAR_READ_ONLY_API_KEY=$(openssl rand -hex 24)
#   docker compose -f deploy/compose.yaml up                                  # on the CPU
#   docker compose -f deploy/compose.yaml -f deploy/compose.nvidia.yaml up    # or compose.amd.yaml
name: truenear

services:
  truenear:
    image: truenear
    build: ..
    restart: unless-stopped
    environment:
      TRUENEAR_API_KEY_FILE: /run/secrets/api-key
      TRUENEAR_READ_ONLY_API_KEY_FILE: /run/secrets/read-only-api-key
      TRUENEAR_LOG_FORMAT: json
    secrets: [api-key, read-only-api-key]
    ports: ["127.0.0.1:6333:6333", "127.0.0.1:6334:6334"]
    volumes: ["data:/data"]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # The drain takes up to 20 seconds, and queued writes 5 more.
    stop_grace_period: 30s

  prometheus:
    image: docker.io/prom/prometheus:v3.5.0
    restart: unless-stopped
    secrets: [read-only-api-key]
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "metrics:/prometheus"]

secrets:
  api-key:
    environment: TRUENEAR_API_KEY
  read-only-api-key:
    environment: TRUENEAR_READ_ONLY_API_KEY

volumes:
  data:
  metrics:
