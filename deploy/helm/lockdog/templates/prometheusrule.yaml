{{- if and .Values.prometheusRule.enabled (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1") -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "lockdog.metadata" . | nindent 2 }}
    {{- with .Values.prometheusRule.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- $rules := .Files.Get "files/lockdog.rules.yml" | required "files/lockdog.rules.yml must link to the repository's alerts/" }}
  {{- $rules | replace "docs/runbooks.md#" (print .Values.prometheusRule.runbookUrl "#") | trim | nindent 2 }}
{{- end }}
