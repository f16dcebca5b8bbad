{{/* Refuses values that cannot work, before they reach a cluster. */}}
{{- define "lango.validate" -}}
{{- $values := .Values -}}
{{- if not $values.image.repository -}}
  {{- fail "set image.repository to an image that you built from Lango's Dockerfile" -}}
{{- end -}}
{{- if not (regexMatch `^https?://[^/@?#\s]+/mcp$` $values.publicUrl) -}}
  {{- fail "set publicUrl to the endpoint as clients know it, such as https://pay.example/mcp" -}}
{{- end -}}
{{- if and $values.ingress.enabled (not (hasPrefix "https://" $values.publicUrl)) -}}
  {{- fail "an Ingress needs an https publicUrl, since tokens and passwords cross it" -}}
{{- end -}}
{{- if and (gt (int $values.replicas) 1) (not $values.postgres.enabled) -}}
  {{- fail "several replicas need postgres.enabled: on SQLite each would have its own ledger, and could pay the same key again" -}}
{{- end -}}
{{- if and $values.postgres.enabled (not $values.existingSecret) -}}
  {{- fail "postgres.enabled needs existingSecret, with the database's URL and the store's key" -}}
{{- end -}}
{{- range list "app.kubernetes.io/name" "app.kubernetes.io/instance" -}}
  {{- if hasKey $values.podLabels . -}}
    {{- fail (printf "podLabels cannot set %s, by which the Service finds the pods" .) -}}
  {{- end -}}
{{- end -}}

{{- $config := include "lango.config" . | fromToml -}}
{{- if hasKey $config "Error" -}}
  {{- fail (printf "config is not TOML: %s" $config.Error) -}}
{{- end -}}
{{- $instead := dict
  "listen" "service.port" "public_url" "publicUrl" "allowed_hosts" "allowedHosts" "data" "persistence"
  "store" "postgres" "store_key" "postgres.storeKeyKey" "tls" "ingress.tlsSecret" -}}
{{- range $key, $value := $instead -}}
  {{- if hasKey $config $key -}}
    {{- fail (printf "remove `%s` from config, and use the value %s" $key $value) -}}
  {{- end -}}
{{- end -}}
{{- if not (hasKey $config "profile") -}}
  {{- fail "config needs a profile above its first table, such as profile = \"en-KE\"" -}}
{{- end -}}
{{- if and (hasKey $config "policies") (or $values.policies (not (contains "/" (toString $config.policies)))) -}}
  {{- fail "remove `policies` from config, and give the files in the value policies; or name a URL or an absolute path there, and give none" -}}
{{- end -}}
{{- $text := toJson $config -}}
{{- if and (contains "${file:/run/secrets/lango/" $text) (not $values.existingSecret) -}}
  {{- fail "config reads /run/secrets/lango, so set existingSecret" -}}
{{- end -}}
{{- range regexFindAll `\$\{\w+\}` $text -1 -}}
  {{- if not (or $values.envFrom (hasKey $values.env (trimAll "${}" .))) -}}
    {{- fail (printf "config reads %s, which env does not set; for a secret, write ${file:/run/secrets/lango/NAME}" .) -}}
  {{- end -}}
{{- end -}}

{{- range $folder, $files := pick $values "policies" "files" -}}
  {{- range $name, $content := $files -}}
    {{- if not (regexMatch `^[\w-][\w.-]*$` $name) -}}
      {{- fail (printf "%s: %q is not a file's name; use letters, digits, `_`, `-` and `.`, with no folder" $folder $name) -}}
    {{- end -}}
    {{- if not (kindIs "string" $content) -}}
      {{- fail (printf "%s: %s must be a file's text; with --set-file, write each dot in its name as \\." $folder $name) -}}
    {{- end -}}
    {{- if and (eq $folder "files") (regexMatch `(?i)^(lango\.toml|payees\.json|.*\.rego)$` $name) -}}
      {{- fail (printf "files: %s belongs in the value config or policies" $name) -}}
    {{- end -}}
  {{- end -}}
  {{- if gt (len (join "" (values $files))) 1000000 -}}
    {{- fail (printf "%s is too large for a ConfigMap; mount it with extraVolumes" $folder) -}}
  {{- end -}}
{{- end -}}
{{- end -}}
