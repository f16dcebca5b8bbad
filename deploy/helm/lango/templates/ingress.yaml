{{- if .Values.ingress.enabled -}}
{{- $host := (urlParse .Values.publicUrl).hostname -}}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "lango.name" . }}
  labels: {{- include "lango.labels" . | nindent 4 }}
  {{- with .Values.ingress.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ . | quote }}
  {{- end }}
  tls:
    - hosts: [{{ $host | quote }}]
      {{- with .Values.ingress.tlsSecret }}
      secretName: {{ . | quote }}
      {{- end }}
  rules:
    - host: {{ $host | quote }}
      http:
        # An Ingress cannot exclude /metrics, so this lists everything else.
        paths:
          {{- range list "/.well-known" "/api" "/callbacks" "/console" "/mcp" "/oauth" }}
          - path: {{ . }}
            pathType: Prefix
            backend:
              service: {name: {{ include "lango.name" $ }}, port: {name: http}}
          {{- end }}
{{- end }}
