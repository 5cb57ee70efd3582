apiVersion: v1
kind: Service
metadata:
  name: {{ include "truenear.name" . }}
  labels: {{- include "truenear.labels" . | nindent 4 }}
  annotations: {{- toYaml .Values.service.annotations | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "truenear.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 6333, targetPort: http}
    - {name: grpc, port: 6334, targetPort: grpc}
---
# Names the pods, and lets their peers and Prometheus reach them while they load.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "truenear.name" . }}-pods
  labels: {{- include "truenear.labels" . | nindent 4 }}
    app.kubernetes.io/component: pods
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "truenear.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 6333, targetPort: http}
    - {name: grpc, port: 6334, targetPort: grpc}
