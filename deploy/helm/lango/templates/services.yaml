apiVersion: v1
kind: Service
metadata:
  name: {{ include "lango.name" . }}
  labels: {{- include "lango.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "lango.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
---
# Every node, ready or not, so that Prometheus also scrapes one whose store is down.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "lango.name" . }}-nodes
  labels:
    {{- include "lango.labels" . | nindent 4 }}
    app.kubernetes.io/component: nodes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "lango.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8402, targetPort: http}
