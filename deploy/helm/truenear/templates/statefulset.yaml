{{- $name := include "truenear.name" . }}
{{- $isCluster := not (empty .Values.cluster.bucket) }}
{{- if gt (int .Values.replicas) 1 }}
  {{- if not $isCluster }}
    {{- fail "more than one replica needs cluster.bucket; without replication each pod would hold different data" }}
  {{- end }}
  {{- if .Values.persistence.existingClaim }}
    {{- fail "persistence.existingClaim serves one pod, so replicas must be 0 or 1" }}
  {{- end }}
  {{- with (lookup "v1" "ConfigMap" .Release.Namespace $name).data }}
    {{- if not (contains (printf "bucket = %s" (toJson $.Values.cluster.bucket)) (get . "truenear.toml")) }}
      {{- fail "first upgrade with the new cluster.bucket and replicas=1, or an empty pod could start the cluster without your data" }}
    {{- end }}
  {{- end }}
{{- end }}
{{- $hasTls := not (empty .Values.tls.existingSecret) }}
{{- $scheme := ternary "HTTPS" "HTTP" $hasTls }}
{{- /* A node that stops goes on serving this long, while the Service stops sending it new connections. */}}
{{- $lingerSeconds := ternary 5 0 $isCluster }}
{{- $resources := deepCopy .Values.resources }}
{{- if or .Values.gpu.resource (ne .Values.gpu.vendor "none") }}
{{- $resource := .Values.gpu.resource | default (printf "%s.com/gpu" .Values.gpu.vendor) }}
{{- $resources = merge $resources (dict "limits" (dict $resource .Values.gpu.count)) }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "truenear.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}-pods
  # The default policy waits for a broken pod to become ready before it lets a rollback replace it.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "truenear.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "truenear.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        # Settings are read at start, so a change must replace the pod. Keys are read again while it runs.
        checksum/config: {{ include "truenear.config" . | sha256sum }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "truenear.pod" . | nindent 6 }}
      # The wait before SIGTERM, the drain, 5 seconds for queued writes, and 5 to spare.
      terminationGracePeriodSeconds: {{ add $lingerSeconds (.Values.config.drain_seconds | default 20) 10 }}
      {{- with .Values.gpu.runtimeClassName }}
      runtimeClassName: {{ . }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      {{- if or .Values.affinity (not $isCluster) }}
      affinity: {{ toJson .Values.affinity }}
      {{- else }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            {{- range $key, $weight := dict "kubernetes.io/hostname" 100 "topology.kubernetes.io/zone" 50 }}
            - weight: {{ $weight }}
              podAffinityTerm:
                topologyKey: {{ $key }}
                labelSelector:
                  matchLabels: {{- include "truenear.selector" $ | nindent 20 }}
            {{- end }}
      {{- end }}
      containers:
        - name: truenear
          {{- include "truenear.container" . | nindent 10 }}
          command:
            - sh
            - -c
            # [::] takes IPv4 too, but a kernel without IPv6 refuses it.
            - |
              case $POD_IPS in *:*) export TRUENEAR_HTTP='[::]:6333' TRUENEAR_GRPC='[::]:6334' ;; esac
              {{- if and $isCluster $hasTls }}
              export TRUENEAR_ADVERTISE=$POD_NAME.{{ $name }}-pods.{{ .Release.Namespace }}.svc:6334
              {{- else if $isCluster }}
              case $POD_IP in *:*) POD_IP="[$POD_IP]" ;; esac
              export TRUENEAR_ADVERTISE="$POD_IP:6334"
              {{- end }}
              exec truenear serve
          env:
            - {name: TRUENEAR_CONFIG, value: /etc/truenear/config/truenear.toml}
            # The image sets this too, which would beat the file. A volume's root may hold lost+found.
            - {name: TRUENEAR_DATA_DIR, value: /data/truenear}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: POD_IPS, valueFrom: {fieldRef: {fieldPath: status.podIPs}}}
            {{- include "truenear.items" .Values.env | indent 12 }}
          ports:
            - {name: http, containerPort: 6333}
            - {name: grpc, containerPort: 6334}
          # /healthz answers while collections load, so no load is too long for these.
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # A node of a cluster is ready once it has caught up, and only then does an upgrade stop the next.
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
            {{- if and $isCluster $hasTls }}
            # Peers reach this pod by a name whose last address DNS may keep for this long.
            initialDelaySeconds: 30
            {{- end }}
          {{- if $lingerSeconds }}
          lifecycle:
            preStop:
              exec: {command: [sleep, {{ quote $lingerSeconds }}]}
          {{- end }}
          resources: {{- toYaml $resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            - {name: config, mountPath: /etc/truenear/config, readOnly: true}
            - {name: keys, mountPath: /etc/truenear/keys, readOnly: true}
            {{- if $hasTls }}
            - {name: tls, mountPath: /etc/truenear/tls, readOnly: true}
            {{- end }}
            {{- include "truenear.items" .Values.extraVolumeMounts | indent 12 }}
      volumes:
        - name: tmp
          emptyDir: {}
        - name: config
          configMap: {name: {{ $name }}}
        - name: keys
          secret: {secretName: {{ include "truenear.secret" . }}, defaultMode: 288}  # 0440
        {{- with .Values.tls.existingSecret }}
        - name: tls
          secret: {secretName: {{ . }}, defaultMode: 288}  # 0440
        {{- end }}
        {{- include "truenear.items" .Values.extraVolumes | indent 8 }}
  {{- with .Values.persistence.existingClaim }}
        - name: data
          persistentVolumeClaim: {claimName: {{ quote . }}}
  {{- else }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClassName }}
        storageClassName: {{ . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.persistence.size }}
  {{- end }}
