{{- $settings := include "tidegate.settings" . | fromJson }}
{{- $hasModels := or $settings.routing $settings.decision $settings.draft }}
{{- $needed := dict "decision" $hasModels "draft" $hasModels "notify" $settings.notify }}
{{- $desk := include "tidegate.deskName" . }}
{{- range $name, $own := .Values.workloads }}
{{- $values := include "tidegate.workload" (dict "root" $ "own" $own) | fromJson }}
{{- if and $values.enabled (or (not (hasKey $needed $name)) (get $needed $name)) }}
{{- $fullName := print $.Release.Name "-" $name }}
{{- $labels := include "tidegate.labels" (dict "root" $ "name" $name) }}
{{- $isServer := eq $name "serve" }}
{{- $pod := dict "root" $ "name" $name "values" $values "desk" $desk }}
{{- $annotations := deepCopy $values.podAnnotations }}
{{- if $isServer }}
{{- $pod = merge $pod (dict "port" 8380 "args" (list $name "--host" "0.0.0.0" "--port" "8380")) }}
{{- /* A restart would not mend a broker that is away, so it lives while it listens. */}}
{{- $_ := set $pod "live" "tcpSocket: {port: http}" }}
{{- else }}
{{- $pod = merge $pod (dict "port" 8500 "args" (list "run" $name)) }}
{{- $_ := set $pod "live" "httpGet: {path: /healthz, port: http}" }}
{{- $annotations = merge $annotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" "8500") }}
{{- end }}
---
apiVersion: apps/v1
kind: {{ if $values.storage }}StatefulSet{{ else }}Deployment{{ end }}
metadata:
  name: {{ $fullName }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ int $values.replicas }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations: {{ toJson $annotations }}
    spec:
      {{- include "tidegate.pod" $pod | nindent 6 }}
  {{- if $values.storage }}
  serviceName: {{ $fullName }}
  podManagementPolicy: Parallel
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ quote $values.storage }}}}
        {{- with $.Values.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $fullName }}
  labels: {{- $labels | nindent 4 }}
spec:
  {{- if not $isServer }}
  clusterIP: None
  {{- end }}
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: http, port: {{ $pod.port }}, targetPort: http}
{{- if gt (int $values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $fullName }}
  labels: {{- $labels | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- $labels | nindent 6 }}
{{- end }}
{{- end }}
{{- end }}
