{{- if not (or .Values.redis.url .Values.config) }}
  {{- fail "set redis.url, or list targets in config" }}
{{- end }}
{{- if regexMatch "://[^/@]*:[^@]+@" .Values.redis.url }}
  {{- fail "redis.url would show its password to anyone who can read the Deployment; use redis.existingSecret or redis.password" }}
{{- end }}
{{- if not (has .Values.web.tls (list "none" "server" "mutual")) }}
  {{- fail "web.tls must be none, server or mutual" }}
{{- end }}
{{- $passwordSecret := include "lockdog.passwordSecret" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "lockdog.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  # The old agent stays until the new one has swept, so an upgrade leaves no blind spot.
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      {{- include "lockdog.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "lockdog.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ .Values.config | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with index $.Values $field }}
      {{ $field }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: agent
          image: "{{ required "set image.repository to where you pushed deploy/Dockerfile's image" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - agent
            - --web.listen-address=:19121
            - --log.format=json
            {{- with .Values.redis.url }}
            - {{ printf "--redis=%s" . | quote }}
            {{- end }}
            {{- with .Values.redis.user }}
            - {{ printf "--redis.user=%s" . | quote }}
            {{- end }}
            {{- if $passwordSecret }}
            - --redis.password-file=/etc/lockdog/password/{{ .Values.redis.existingSecretKey }}
            {{- end }}
            {{- if .Values.redis.tlsSecret }}
            - --redis.ca-file=/etc/lockdog/redis-tls/ca.crt
            {{- if .Values.redis.clientCertificate }}
            - --redis.cert-file=/etc/lockdog/redis-tls/tls.crt
            - --redis.key-file=/etc/lockdog/redis-tls/tls.key
            {{- end }}
            {{- end }}
            {{- if .Values.config }}
            - --config=/etc/lockdog/config/lockdog.toml
            {{- end }}
            {{- if .Values.web.existingSecret }}
            - --web.config.file=/etc/lockdog/web/web.yml
            {{- end }}
            {{- range .Values.match }}
            - {{ printf "--match=%s" . | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- toYaml .Values.extraEnv | nindent 12 }}
          ports:
            - name: http
              containerPort: 19121
          livenessProbe:
            {{- include "lockdog.probe" (dict "path" "/-/healthy" "tls" .Values.web.tls) | nindent 12 }}
          readinessProbe:
            {{- include "lockdog.probe" (dict "path" "/-/ready" "tls" .Values.web.tls) | nindent 12 }}
            periodSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          {{- $secrets := dict "password" $passwordSecret "redis-tls" .Values.redis.tlsSecret "web" .Values.web.existingSecret }}
          volumeMounts:
            - { name: config, mountPath: /etc/lockdog/config, readOnly: true }
            {{- range $volume, $secret := $secrets }}
            {{- if $secret }}
            - { name: {{ $volume }}, mountPath: /etc/lockdog/{{ $volume }}, readOnly: true }
            {{- end }}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "lockdog.name" . }}
        {{- range $volume, $secret := $secrets }}
        {{- if $secret }}
        - name: {{ $volume }}
          secret:
            secretName: {{ quote $secret }}
        {{- end }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
