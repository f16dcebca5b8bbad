{{/* Names, labels, and the part of lango.toml that the chart writes. */}}

{{/* Short enough for the suffixes that Kubernetes adds to a StatefulSet's name. */}}
{{- define "lango.name" -}}
{{- $name := ternary .Release.Name (printf "%s-lango" .Release.Name) (contains "lango" .Release.Name) -}}
{{- $name | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "lango.selector" -}}
app.kubernetes.io/name: lango
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "lango.labels" -}}
{{ include "lango.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* The text of `config`, without a byte order mark, which could not stand in the middle of a file. */}}
{{- define "lango.config" -}}
{{- .Values.config | trimPrefix "\ufeff" | replace "\r\n" "\n" -}}
{{- end -}}

{{/* The pods restart when these change. */}}
{{- define "lango.settings" -}}
{{- $name := include "lango.name" . -}}
{{- $inNamespace := printf "%s.%s" $name .Release.Namespace -}}
{{- $hosts := list $name $inNamespace (printf "%s.svc" $inNamespace) (printf "%s.svc.%s" $inNamespace .Values.clusterDomain) -}}
listen = "0.0.0.0:8402"
public_url = {{ toJson .Values.publicUrl }}
allowed_hosts = {{ concat $hosts .Values.allowedHosts | toJson }}
{{- /* A volume's root may be open to everyone, so Lango makes a private folder in it. */}}
data = "/var/lib/lango/data"
{{- if not (hasKey (include "lango.config" . | fromToml) "policies") }}
policies = "/etc/lango-policies"
{{- end }}
{{- if .Values.postgres.enabled }}
store = "${file:/run/secrets/lango/{{ .Values.postgres.urlKey }}}"
store_key = "${file:/run/secrets/lango/{{ .Values.postgres.storeKeyKey }}}"
{{- end }}
{{- end -}}
