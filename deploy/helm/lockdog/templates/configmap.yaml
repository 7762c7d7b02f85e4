apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "lockdog.metadata" . | nindent 2 }}
data:
  lockdog.toml: {{ quote .Values.config }}
