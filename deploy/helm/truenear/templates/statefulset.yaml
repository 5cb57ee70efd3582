{{- if gt (int .Values.replicas) 1 }}
{{- fail "replicas must be 0 or 1: Truenear has no replication, so each pod would hold different data" }}
{{- end }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty .Values.tls.existingSecret) }}
{{- $resources := deepCopy .Values.resources }}
{{- if ne .Values.gpu.vendor "none" }}
{{- $resources = merge $resources (dict "limits" (dict (printf "%s.com/gpu" .Values.gpu.vendor) .Values.gpu.count)) }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "truenear.name" . }}
  labels: {{- include "truenear.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ include "truenear.name" . }}-pods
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
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The drain, 5 seconds for queued writes, and 5 to spare.
      terminationGracePeriodSeconds: {{ add 10 (.Values.config.drain_seconds | default 20) }}
      {{- with .Values.gpu.runtimeClassName }}
      runtimeClassName: {{ . }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        supplementalGroups: {{ toJson .Values.gpu.groups }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: truenear
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          env:
            - {name: TRUENEAR_CONFIG, value: /etc/truenear/config/truenear.toml}
            # The image sets this too, which would beat the file. A volume's root may hold lost+found.
            - {name: TRUENEAR_DATA_DIR, value: /data/truenear}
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
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml $resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            - {name: config, mountPath: /etc/truenear/config, readOnly: true}
            - {name: keys, mountPath: /etc/truenear/keys, readOnly: true}
            {{- if .Values.tls.existingSecret }}
            - {name: tls, mountPath: /etc/truenear/tls, readOnly: true}
            {{- end }}
      volumes:
        - name: tmp
          emptyDir: {}
        - name: config
          configMap: {name: {{ include "truenear.name" . }}}
        - name: keys
          secret: {secretName: {{ include "truenear.secret" . }}, defaultMode: 288}  # 0440
        {{- with .Values.tls.existingSecret }}
        - name: tls
          secret: {secretName: {{ . }}, defaultMode: 288}  # 0440
        {{- end }}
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
