# More than 1 needs cluster.bucket. 0 stops the server.
replicas: 1

cluster:
  # s3://BUCKET/PREFIX, gs:// or az://. Credentials come from the service account, or from env and envFrom.
  bucket: ""

backup:
  # A CronJob saves all collections on this schedule, such as "0 3 * * *". Empty for none.
  schedule: ""
  # s3://BUCKET/PREFIX/ gets a new file each time, and a name without the last / is replaced.
  to: ""
  # A backup that takes longer is stopped, so that it cannot hold back the next.
  deadlineSeconds: 21600
  resources:
    requests: {cpu: 500m, memory: 256Mi}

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
  # What the pod asks for, such as nvidia.com/mig-1g.10gb. If empty, the vendor's whole cards.
  resource: ""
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
  # A cluster needs the name *.NAME-pods.NAMESPACE.svc in the certificate, and a backup NAME.NAMESPACE.svc.
  existingSecret: ""
  # Its entry with the private authority that peers and backups must trust, such as ca.crt.
  caEntry: ""

serviceAccount:
  # The server and the backup run as this account, through which a cloud can give them a role.
  create: false
  # If empty, the release's name for one that is created, and otherwise the namespace's default account.
  name: ""
  # Such as eks.amazonaws.com/role-arn or iam.gke.io/gcp-service-account.
  annotations: {}

# For the server and the backup, as in a pod's container. They carry such things as AWS_REGION and a bucket's keys.
env: []
envFrom: []
extraVolumes: []
extraVolumeMounts: []

persistence:
  # A claim of your own, for one pod, in place of one that the chart makes for each.
  existingClaim: ""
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
# If empty, the pods of a cluster prefer different nodes and zones.
affinity: {}
priorityClassName: ""
