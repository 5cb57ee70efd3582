{{- if not .Values.auth.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "truenear.name" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "truenear.name" . }}
  labels: {{- include "truenear.labels" . | nindent 4 }}
type: Opaque
data:
  {{- range $entry, $given := dict "api-key" .Values.auth.apiKey "read-only-api-key" .Values.auth.readOnlyApiKey }}
  {{ $entry }}: {{ b64enc $given | default (get $kept $entry) | default (randAlphaNum 40 | b64enc) | quote }}
  {{- end }}
{{- end }}
