apiVersion: v1
kind: Service
metadata:
  {{- include "lockdog.metadata" . | nindent 2 }}
spec:
  # An agent that cannot reach Redis is not ready, and its page and metrics say why.
  publishNotReadyAddresses: true
  selector:
    {{- include "lockdog.selector" . | nindent 4 }}
  ports:
    - name: http
      port: {{ .Values.service.port }}
      targetPort: http
