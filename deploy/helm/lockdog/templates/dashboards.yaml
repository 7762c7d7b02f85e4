{{- if .Values.dashboards.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "lockdog.name" . }}-dashboards
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "lockdog.labels" . | nindent 4 }}
    {{- with .Values.dashboards.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  annotations:
    {{- toYaml .Values.dashboards.annotations | nindent 4 }}
data:
  {{- range $path, $json := .Files.Glob "files/*.json" }}
  lockdog-{{ base $path }}: |
    {{- toString $json | trim | nindent 4 }}
  {{- end }}
{{- end }}
