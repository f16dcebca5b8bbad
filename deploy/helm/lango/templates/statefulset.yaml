{{- $name := include "lango.name" . -}}
# Not a Deployment: each node keeps its own audit key, and a SQLite ledger must never have two pods.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "lango.labels" . | nindent 4 }}
spec:
  serviceName: {{ $name }}-nodes
  replicas: {{ .Values.replicas }}
  # With the default, a pod that cannot start would also block the change that mends it.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "lango.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (dict) .Values.podLabels (include "lango.labels" . | fromYaml) | toYaml | nindent 8 }}
      annotations:
        checksum/settings: {{ include "lango.settings" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- with .Values.serviceAccountName }}
      serviceAccountName: {{ . | quote }}
      {{- end }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The pause container becomes process 1, and reaps what a stdio upstream leaves behind.
      shareProcessNamespace: true
      # A payment in flight can take six minutes to finish.
      terminationGracePeriodSeconds: 375
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      containers:
        - name: lango
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          workingDir: /etc/lango
          {{- if .Values.maintenance }}
          command: [sleep, infinity]
          {{- else }}
          command: [lango, serve]
          # The port opens only after a new release has converted the store, which can take many minutes.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 1800
          # It does not ask the store: a restart cannot mend that, and would make calls in flight unknown.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # Goes on serving until the cluster has stopped routing to this pod.
            preStop:
              exec:
                command: [sleep, "5"]
          {{- end }}
          ports:
            - {name: http, containerPort: 8402}
          {{- with .Values.env }}
          env:
            {{- range $key, $value := . }}
            - {name: {{ $key | quote }}, value: {{ $value | quote }}}
            {{- end }}
          {{- end }}
          {{- with .Values.envFrom }}
          envFrom: {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          # Whole folders: a file that is mounted with subPath never sees an edit.
          volumeMounts:
            - {name: config, mountPath: /etc/lango, readOnly: true}
            - {name: policies, mountPath: /etc/lango-policies, readOnly: true}
            {{- if .Values.existingSecret }}
            - {name: secrets, mountPath: /run/secrets/lango, readOnly: true}
            {{- end }}
            - {name: data, mountPath: /var/lib/lango}
            - {name: tmp, mountPath: /tmp}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}-config}
        - name: policies
          configMap: {name: {{ $name }}-policies}
        {{- with .Values.existingSecret }}
        - name: secrets
          # 288 is 0440.
          secret: {secretName: {{ . | quote }}, defaultMode: 288}
        {{- end }}
        - name: tmp
          emptyDir: {}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "lango.selector" . | nindent 14 }}
      {{- range $key, $value := pick .Values "nodeSelector" "tolerations" "affinity" }}
      {{- with $value }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.persistence.size | quote }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "lango.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "lango.selector" . | nindent 6 }}
{{- end }}
