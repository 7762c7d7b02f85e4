{{- if and .Values.redis.password (not .Values.redis.existingSecret) -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "lockdog.metadata" . | nindent 2 }}
data:
  {{ .Values.redis.existingSecretKey }}: {{ .Values.redis.password | b64enc | quote }}
{{- end }}
