# Three nodes of a cluster on the CPU, and a Prometheus that watches them, all published on loopback only.
#
#   export TRUENEAR_API_KEY=$(openssl rand -hex 24) TRUENEAR_READ_ONLY_API_KEY=$(openssl rand -hex 24)
#   export TRUENEAR_BUCKET=s3://BUCKET/PREFIX AWS_ACCESS_KEY_ID=... AWS_SECRET_ACCESS_KEY=... AWS_REGION=...
#   docker build -t truenear . && docker compose -f deploy/compose.cluster.yaml up --detach --wait
#
# To upgrade, build the image again and replace one node at a time:
#
#   for n in 1 2 3; do docker compose -f deploy/compose.cluster.yaml up --detach --wait node-$n || break; done
name: truenear-cluster

x-node: &node
  image: truenear
  pull_policy: never
  restart: unless-stopped
  environment:
    TRUENEAR_BUCKET: ${TRUENEAR_BUCKET:?such as s3://my-bucket/search}
    TRUENEAR_API_KEY_FILE: /run/secrets/api-key
    TRUENEAR_READ_ONLY_API_KEY_FILE: /run/secrets/read-only-api-key
    TRUENEAR_LOG_FORMAT: json
    # Each of these is passed on if it is set.
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
    AWS_SESSION_TOKEN:
    AWS_REGION:
    AWS_ENDPOINT:
  secrets: [api-key, read-only-api-key]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # The handover and the drain take up to 20 seconds, and queued writes 5 more.
  stop_grace_period: 30s

services:
  node-1:
    <<: *node
    command: [serve, "--advertise=node-1:6334"]
    ports: ["127.0.0.1:6333:6333", "127.0.0.1:6334:6334"]
    volumes: ["data-1:/data"]

  node-2:
    <<: *node
    command: [serve, "--advertise=node-2:6334"]
    ports: ["127.0.0.1:6343:6333", "127.0.0.1:6344:6334"]
    volumes: ["data-2:/data"]

  node-3:
    <<: *node
    command: [serve, "--advertise=node-3:6334"]
    ports: ["127.0.0.1:6353:6333", "127.0.0.1:6354:6334"]
    volumes: ["data-3:/data"]

  prometheus:
    image: docker.io/prom/prometheus:v3.5.0
    restart: unless-stopped
    command: [--config.file=/etc/prometheus/cluster.yml, --storage.tsdb.path=/prometheus]
    secrets: [read-only-api-key]
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "metrics:/prometheus"]

secrets:
  api-key:
    environment: TRUENEAR_API_KEY
  read-only-api-key:
    environment: TRUENEAR_READ_ONLY_API_KEY

volumes:
  data-1:
  data-2:
  data-3:
  metrics:
