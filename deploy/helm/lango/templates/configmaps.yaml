{{- include "lango.validate" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "lango.name" . }}-config
  labels: {{- include "lango.labels" . | nindent 4 }}
data:
  {{- $text := printf "%s\n\n%s" (include "lango.settings" .) (include "lango.config" .) }}
  {{- merge (dict "lango.toml" $text) .Values.files | toYaml | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "lango.name" . }}-policies
  labels: {{- include "lango.labels" . | nindent 4 }}
data: {{- toYaml .Values.policies | nindent 2 }}
