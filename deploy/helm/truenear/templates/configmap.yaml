apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "truenear.name" . }}
  labels: {{- include "truenear.labels" . | nindent 4 }}
data:
  truenear.toml: | {{- include "truenear.config" . | trim | nindent 4 }}
