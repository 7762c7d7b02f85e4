{{- define "lockdog.name" -}}
{{- contains "lockdog" .Release.Name | ternary .Release.Name (printf "%s-lockdog" .Release.Name) | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "lockdog.selector" -}}
app.kubernetes.io/name: lockdog
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* An object's name, namespace and labels. More labels may follow, indented by four. */}}
{{- define "lockdog.metadata" -}}
name: {{ include "lockdog.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "lockdog.labels" . | nindent 2 }}
{{- end -}}

{{- define "lockdog.labels" -}}
{{ include "lockdog.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "lockdog.passwordSecret" -}}
{{- .Values.redis.existingSecret | default (empty .Values.redis.password | ternary "" (include "lockdog.name" .)) -}}
{{- end -}}

{{/* The kubelet has no client certificate, so under mutual TLS it can only connect. */}}
{{- define "lockdog.probe" -}}
{{- if eq .tls "mutual" -}}
tcpSocket:
  port: http
{{- else -}}
httpGet:
  path: {{ .path }}
  port: http
  scheme: {{ eq .tls "server" | ternary "HTTPS" "HTTP" }}
{{- end }}
timeoutSeconds: 3
{{- end -}}
