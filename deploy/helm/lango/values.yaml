image:
  # Required. Build it from the repository's Dockerfile, and add any stdio upstreams to it.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required. The endpoint as clients know it, such as https://pay.example/mcp. Changing it ends every token.
publicUrl: ""
# Further names for the gateway. Those of its Service are always allowed.
allowedHosts: []
clusterDomain: cluster.local

# The text of lango.toml, without listen, public_url, allowed_hosts, data, store and store_key, which the chart writes.
config: |
  profile = "en-KE"

  # A simulated payment server. No real money moves.
  [upstreams.sandbox]
  manifest = "sandbox"
  command = ["lango", "sandbox"]

  [[budgets]]
  name = "agent-daily"
  per = "agent"
  window = "day"
  limit = "50,000 KES"

# Your rules and payee lists, as file name: text.
policies: {}
# Files beside lango.toml, such as manifests, profiles and CA certificates, as file name: text.
files: {}

# A Secret that you have made. `config` reads its key NAME as ${file:/run/secrets/lango/NAME}.
existingSecret: ""

postgres:
  # Off: one node, with SQLite on its volume.
  enabled: false
  # Keys of existingSecret: the postgres:// URL, and 32 or more random characters that encrypt the store's secrets.
  urlKey: database-url
  storeKeyKey: store-key

# More than one needs PostgreSQL.
replicas: 1

# Runs the pods without the gateway, for commands that need it stopped, such as `lango store mark-restored`.
maintenance: false

# Each node's data folder. On PostgreSQL it still holds the node's audit key and checkpoint.
# Kubernetes does not let these change after the first install.
persistence:
  size: 10Gi
  storageClass: ""

service:
  type: ClusterIP
  port: 8402
  annotations: {}

# For the host of publicUrl. It routes everything but /metrics and the probes.
ingress:
  enabled: false
  className: ""
  annotations: {}
  tlsSecret: ""

monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor: false
  prometheusRule: false
  # A ConfigMap with the label that Grafana's sidecar looks for.
  dashboard: false
  # For all three.
  labels: {}

resources:
  requests:
    cpu: 250m
    memory: 256Mi
  limits:
    memory: 1Gi

# Set runAsUser, runAsGroup and fsGroup to null where the cluster assigns them.
# The gateway refuses its keys if another account of the image is in fsGroup, as is the case with 65534.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# As name: value.
env:
  LANGO_LOG_FORMAT: json
envFrom: []
extraVolumes: []
extraVolumeMounts: []
serviceAccountName: ""
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
