{{- $values := include "tidegate.workload" (dict "root" . "own" .Values.topicsJob) | fromJson }}
{{- if $values.enabled }}
{{- $name := print .Release.Name "-topics" }}
{{- $labels := include "tidegate.labels" (dict "root" . "name" "topics") }}
# A hook runs before the release's own ConfigMap exists, so the job has a copy.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{ include "tidegate.deskData" . }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations: {{ toJson $values.podAnnotations }}
    spec:
      restartPolicy: Never
      {{- include "tidegate.pod" (dict "root" . "name" "topics" "values" $values "desk" $name "args" (list "topics" "apply")) | nindent 6 }}
{{- end }}
