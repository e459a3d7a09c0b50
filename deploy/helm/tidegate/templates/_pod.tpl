{{- define "tidegate.labels" -}}
app.kubernetes.io/name: tidegate
app.kubernetes.io/instance: {{ quote .root.Release.Name }}
app.kubernetes.io/component: {{ .name }}
{{- end -}}

{{/* `defaults` under a workload's own values. Its `env` and `secrets` add to the default ones. */}}
{{- define "tidegate.workload" -}}
{{- $defaults := .root.Values.defaults -}}
{{- $merged := deepCopy $defaults -}}
{{- range $key, $value := .own }}{{ $_ := set $merged $key $value }}{{ end -}}
{{- $_ := set $merged "env" (mergeOverwrite (deepCopy $defaults.env) (.own.env | default dict)) -}}
{{- $_ := set $merged "secrets" (concat $defaults.secrets (.own.secrets | default list)) -}}
{{- toJson $merged -}}
{{- end -}}

{{/* Takes root, name, values, desk (a ConfigMap's name) and args, and unless it is a job, port and live. */}}
{{- define "tidegate.pod" -}}
{{- $kafka := .root.Values.kafka -}}
{{- $user := .values.kafkaUser | default (print "tidegate-" .name) -}}
{{- $secret := .values.kafkaSecret | default $user -}}
{{- $hasPassword := not (has $kafka.login (list "mtls" "desk")) -}}
{{- $env := dict "TIDEGATE_CONFIG" "/etc/tidegate/desk" "TIDEGATE_STATE_DIR" "/var/lib/tidegate" "TIDEGATE_BOOTSTRAP_SERVERS" $kafka.bootstrapServers -}}
{{- if $kafka.tls }}{{ $_ := set $env "TIDEGATE_KAFKA__TLS" "{}" }}{{ end -}}
{{- if $kafka.caSecret }}{{ $_ := set $env "TIDEGATE_KAFKA__TLS__CA_FILE" "/etc/tidegate/kafka-ca/ca.crt" }}{{ end -}}
{{- if $hasPassword -}}
{{- $_ := set $env "TIDEGATE_KAFKA__SASL__MECHANISM" $kafka.login -}}
{{- $_ := set $env "TIDEGATE_KAFKA__SASL__USERNAME" $user -}}
{{- $_ := set $env "TIDEGATE_KAFKA__SASL__PASSWORD__FILE" "/etc/tidegate/kafka-user/password" -}}
{{- else if eq $kafka.login "mtls" -}}
{{- $_ := set $env "TIDEGATE_KAFKA__TLS__CERTIFICATE_FILE" "/etc/tidegate/kafka-user/user.crt" -}}
{{- $_ := set $env "TIDEGATE_KAFKA__TLS__KEY_FILE" "/etc/tidegate/kafka-user/user.key" -}}
{{- end -}}
{{- if eq (first .args) "run" -}}
{{- $_ := set $env "TIDEGATE_TELEMETRY__HEALTH_HOST" "0.0.0.0" -}}
{{- $_ := set $env "TIDEGATE_TELEMETRY__HEALTH_PORT" .port -}}
{{- end -}}
# Kubernetes would set TIDEGATE_* variables for the services, and Tidegate reads those as settings.
enableServiceLinks: false
automountServiceAccountToken: false
terminationGracePeriodSeconds: {{ int .values.stopSeconds }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
{{- range $key, $value := pick .values "serviceAccountName" "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- with .root.Values.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
containers:
  - name: {{ .name }}
    image: {{ quote .root.Values.image }}
    args: {{ toJson .args }}
    env:
      {{- range $name, $value := mergeOverwrite $env .values.env }}
      - name: {{ quote $name }}
        value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
      {{- end }}
    {{- with .values.secrets }}
    envFrom:
      {{- range . }}
      - secretRef: {name: {{ quote . }}}
      {{- end }}
    {{- end }}
    {{- if .port }}
    ports:
      - {name: http, containerPort: {{ .port }}}
    startupProbe:
      httpGet: {path: /readyz, port: http}
      periodSeconds: 5
      timeoutSeconds: 5
      failureThreshold: {{ div (int .values.startSeconds) 5 }}
    readinessProbe:
      httpGet: {path: /readyz, port: http}
      timeoutSeconds: 5
    livenessProbe:
      {{- .live | nindent 6 }}
      timeoutSeconds: 5
      failureThreshold: 6
    {{- end }}
    {{- if eq .name "serve" }}
    lifecycle:
      # The service goes on sending requests for a moment after the pod is told to stop.
      preStop:
        exec: {command: [sleep, "5"]}
    {{- end }}
    resources: {{ toJson .values.resources }}
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
    volumeMounts:
      # The whole volume, since Kubernetes never updates a file that is mounted by subPath.
      - {name: desk, mountPath: /etc/tidegate/desk, readOnly: true}
      - {name: state, mountPath: /var/lib/tidegate}
      - {name: home, mountPath: /home/tidegate}
      - {name: tmp, mountPath: /tmp}
      {{- if ne $kafka.login "desk" }}
      - {name: kafka-user, mountPath: /etc/tidegate/kafka-user, readOnly: true}
      {{- end }}
      {{- if $kafka.caSecret }}
      - {name: kafka-ca, mountPath: /etc/tidegate/kafka-ca, readOnly: true}
      {{- end }}
volumes:
  - name: desk
    configMap:
      name: {{ .desk }}
      items:
        {{- range $key, $path := include "tidegate.files" .root | fromJson }}
        - {key: {{ quote $key }}, path: {{ quote $path }}}
        {{- end }}
  {{- if not .values.storage }}
  - {name: state, emptyDir: {}}
  {{- end }}
  - {name: home, emptyDir: {}}
  - {name: tmp, emptyDir: {}}
  {{- if ne $kafka.login "desk" }}
  - name: kafka-user
    secret: {secretName: {{ quote $secret }}}
  {{- end }}
  {{- if $kafka.caSecret }}
  - name: kafka-ca
    secret: {secretName: {{ quote $kafka.caSecret }}, items: [{key: ca.crt, path: ca.crt}]}
  {{- end }}
{{- end -}}
