{{- if or .Values.backup.schedule .Values.backup.to }}
{{- $name := include "truenear.name" . }}
{{- $tls := .Values.tls }}
apiVersion: batch/v1
kind: CronJob
metadata:
  # A CronJob's name has at most 52 characters.
  name: {{ $name | trunc 45 | trimSuffix "-" }}-backup
  labels: {{- include "truenear.labels" . | nindent 4 }}
spec:
  schedule: {{ required "backup.to needs backup.schedule" .Values.backup.schedule | quote }}
  concurrencyPolicy: Forbid
  suspend: {{ eq (int .Values.replicas) 0 }}
  jobTemplate:
    spec:
      backoffLimit: 3
      activeDeadlineSeconds: {{ int .Values.backup.deadlineSeconds }}
      template:
        metadata:
          # With the server's own name, the Services and the disruption budget would take this pod for a server.
          {{- $labels := merge (dict "app.kubernetes.io/name" "truenear-backup") (include "truenear.labels" . | fromYaml) }}
          labels: {{- merge $labels .Values.podLabels | toYaml | nindent 12 }}
          annotations: {{ toJson .Values.podAnnotations }}
        spec:
          {{- include "truenear.pod" . | nindent 10 }}
          restartPolicy: Never
          containers:
            - name: backup
              {{- include "truenear.container" . | nindent 14 }}
              command:
                - sh
                - -c
                # The entry may hold comments, several keys, and their names.
                - |
                  TRUENEAR_API_KEY=$(echo "$KEYS" | tr -d '\r' | awk 'NF && $1 !~ /^#/ { print $1; exit }')
                  export TRUENEAR_API_KEY
                  exec truenear backup save "$BACKUP_TO"
              env:
                - name: BACKUP_TO
                  value: {{ required "backup.schedule needs backup.to" .Values.backup.to | quote }}
                - name: TRUENEAR_URL
                  value: {{ if $tls.existingSecret }}https{{ else }}http{{ end }}://{{ $name }}.{{ .Release.Namespace }}.svc:6333
                - name: KEYS
                  valueFrom: {secretKeyRef: {name: {{ include "truenear.secret" . }}, key: read-only-api-key}}
                {{- if and $tls.existingSecret $tls.caEntry }}
                - {name: TRUENEAR_CA_CERT, value: /etc/truenear/tls/ca.crt}
                {{- end }}
                {{- include "truenear.items" .Values.env | indent 16 }}
              resources: {{ toJson .Values.backup.resources }}
              volumeMounts:
                {{- if and $tls.existingSecret $tls.caEntry }}
                - {name: tls, mountPath: /etc/truenear/tls, readOnly: true}
                {{- end }}
                {{- include "truenear.items" .Values.extraVolumeMounts | indent 16 }}
          volumes:
            {{- if and $tls.existingSecret $tls.caEntry }}
            - name: tls
              secret: {secretName: {{ $tls.existingSecret }}, items: [{key: {{ quote $tls.caEntry }}, path: ca.crt}]}
            {{- end }}
            {{- include "truenear.items" .Values.extraVolumes | indent 12 }}
{{- end }}
