image:
  # No image is published: build deploy/Dockerfile and push it to a registry of yours. Required.
  repository: ""
  # The chart's appVersion, unless set.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Two agents leave no gap while one restarts, and double no alert. Each has its own load budget.
replicas: 1

redis:
  # Without a password. Required, unless `config` lists targets.
  url: ""
  user: ""
  # A Secret with the password, mounted as a file so that it can rotate without a restart.
  existingSecret: ""
  existingSecretKey: password
  # Or let the chart make that Secret.
  password: ""
  # A Secret with ca.crt, and with tls.crt and tls.key if `clientCertificate` is set.
  tlsSecret: ""
  clientCertificate: false

# The keys that are locks. With none, locks are recognised by name and layout.
match: []
# The agent's TOML configuration. It goes in a ConfigMap, so keep passwords out of it.
config: ""
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

web:
  # A Secret with web.yml (TLS, basic auth) and the files that it names.
  existingSecret: ""
  # What web.yml asks of a client: none, server (HTTPS) or mutual (a client certificate).
  tls: none

service:
  port: 19121

# These two need the Prometheus Operator, and are left out of a cluster that lacks it.
serviceMonitor:
  enabled: true
  # What your Prometheus selects on, often `release: kube-prometheus-stack`.
  labels: {}
  # Slower than this, a page cannot beat a 30 s lease.
  interval: 5s
  scrapeTimeout: 4s
  # More fields of the endpoint, such as basicAuth and tlsConfig.
  endpoint: {}
prometheusRule:
  enabled: true
  labels: {}
  # Where your copy of docs/runbooks.md can be read.
  runbookUrl: docs/runbooks.md

# A ConfigMap for Grafana's dashboard sidecar.
dashboards:
  enabled: true
  labels:
    grafana_dashboard: "1"
  annotations: {}

# No CPU limit: a throttled agent gives late verdicts.
resources:
  requests:
    cpu: 50m
    memory: 64Mi
  limits:
    memory: 1Gi

podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
nodeSelector: {}
tolerations: []
affinity: {}
