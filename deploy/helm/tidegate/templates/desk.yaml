apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "tidegate.deskName" . }}
  labels: {{- include "tidegate.labels" (dict "root" . "name" "desk") | nindent 4 }}
{{ include "tidegate.deskData" . }}
