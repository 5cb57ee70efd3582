{{/* At most 52 characters, which leaves room for what a StatefulSet appends. */}}
{{- define "truenear.name" -}}
{{- $name := ternary .Release.Name (printf "%s-truenear" .Release.Name) (contains "truenear" .Release.Name) -}}
{{- $name | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "truenear.selector" -}}
app.kubernetes.io/name: truenear
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "truenear.labels" -}}
{{ include "truenear.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end -}}

{{- define "truenear.secret" -}}
{{- .Values.auth.existingSecret | default (include "truenear.name" .) -}}
{{- end -}}

{{/* Empty for the namespace's default. */}}
{{- define "truenear.account" -}}
{{- .Values.serviceAccount.name | default (ternary (include "truenear.name" .) "" .Values.serviceAccount.create) -}}
{{- end -}}

{{/* What the server's pod and the backup's share. */}}
{{- define "truenear.pod" -}}
# A cloud that gives the account a role mounts a token of its own.
automountServiceAccountToken: false
enableServiceLinks: false
{{- with include "truenear.account" . }}
serviceAccountName: {{ . | quote }}
{{- end }}
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  supplementalGroups: {{ toJson .Values.gpu.groups }}
  seccompProfile: {type: RuntimeDefault}
{{- end -}}

{{- define "truenear.container" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
envFrom: {{ toJson .Values.envFrom }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}

{{/* The items of a list, to follow others. */}}
{{- define "truenear.items" -}}
{{- range . }}
- {{ toJson . }}
{{- end }}
{{- end -}}

{{- define "truenear.config" -}}
{{- $devices := list "cpu" -}}
{{- with get (dict "nvidia" "cuda" "amd" "hip") .Values.gpu.vendor -}}
  {{- $kind := . -}}
  {{- $devices = list -}}
  {{- range until (int $.Values.gpu.count) -}}
    {{- $devices = append $devices (printf "%s:%d" $kind .) -}}
  {{- end -}}
{{- end -}}
{{- $own := dict "data_dir" "/data/truenear" "http" "0.0.0.0:6333" "grpc" "0.0.0.0:6334" -}}
{{- $_ := set $own "api_key_file" "/etc/truenear/keys/api-key" -}}
{{- $_ := set $own "read_only_api_key_file" "/etc/truenear/keys/read-only-api-key" -}}
{{- if .Values.tls.existingSecret -}}
  {{- $_ := set $own "tls_cert" "/etc/truenear/tls/tls.crt" -}}
  {{- $_ := set $own "tls_key" "/etc/truenear/tls/tls.key" -}}
{{- end -}}
{{- with .Values.cluster.bucket -}}
  {{- $_ := set $own "bucket" . -}}
  {{- if and $.Values.tls.existingSecret $.Values.tls.caEntry -}}
    {{- $_ := set $own "peer_ca_cert" (printf "/etc/truenear/tls/%s" $.Values.tls.caEntry) -}}
  {{- end -}}
{{- end -}}
{{- range $key, $_ := .Values.config -}}
  {{- if or (hasKey $own $key) (has $key (list "bucket" "advertise")) (contains "api_key" $key) (hasPrefix "tls_" $key) -}}
    {{- fail (printf "config.%s is set by the chart; keys go under `auth`, certificates under `tls`, and a bucket under `cluster`" $key) -}}
  {{- end -}}
{{- end -}}
{{- /* JSON spells these values as TOML does, and unlike toToml it keeps integers whole. */ -}}
{{- range $key, $value := merge $own .Values.config (dict "device" $devices) }}
{{ $key }} = {{ toJson $value }}
{{- end }}
{{- end -}}
