# 1, or 0 to stop. Truenear has no replication, so a second pod would hold different data.
replicas: 1

image:
  # No image is published: build the Dockerfile and push it to your own registry.
  repository: truenear
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

gpu:
  # nvidia, amd (with an image built on ROCm) or none. The cards are named to the server, so one that does
  # not work stops it rather than leaving it on the CPU.
  vendor: nvidia
  count: 1
  # Such as "nvidia", where that is not the cluster's default runtime.
  runtimeClassName: ""
  # The groups that own the device files. AMD needs that of /dev/kfd.
  groups: []

auth:
  # A Secret with the entries api-key and read-only-api-key, each holding one key on each line.
  existingSecret: ""
  # Otherwise the chart makes one. A key left empty is generated, and is kept by `helm upgrade`.
  apiKey: ""
  readOnlyApiKey: ""

tls:
  # A Secret of the type kubernetes.io/tls. Both ports then speak only TLS.
  existingSecret: ""

persistence:
  size: 100Gi
  # The cluster's default if empty.
  storageClassName: ""

# More settings, by their names in config/truenear.toml.
config:
  log_format: json

# The GPU is added to these. With no GPU, vectors may take 75% of the memory limit, or of the node's memory.
# With one, rows that it has no room for may take half.
resources:
  requests:
    cpu: "2"
    memory: 4Gi
  limits: {}

service:
  type: ClusterIP
  annotations: {}

serviceMonitor:
  # Needs the Prometheus Operator.
  enabled: false
  interval: 15s
  labels: {}
  # With TLS: how Prometheus checks the certificate, such as its serverName and ca.
  tlsConfig: {}

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
