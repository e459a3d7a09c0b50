{{/* The desk's tidegate.yaml, as JSON. */}}
{{- define "tidegate.settings" -}}
{{- $text := .Files.Get "desk/tidegate.yaml" | required "Copy your desk to desk/ in the chart's folder: it has no desk/tidegate.yaml." -}}
{{- $settings := fromYaml $text -}}
{{- with $settings.Error }}{{ fail (printf "desk/tidegate.yaml: %s" .) }}{{ end -}}
{{- toJson $settings -}}
{{- end -}}

{{/* The desk's files, by their key in the ConfigMap, which cannot hold a slash. */}}
{{- define "tidegate.files" -}}
{{- $files := dict -}}
{{- range $path, $_ := .Files.Glob "desk/**" -}}
{{- $key := printf "%s-%s" (sha256sum $path | trunc 8) (regexReplaceAll "[^A-Za-z0-9._-]" (base $path) "_") -}}
{{- $_ := set $files $key (trimPrefix "desk/" $path) -}}
{{- end -}}
{{- toJson $files -}}
{{- end -}}

{{/*
The ConfigMap keeps its name while only the policy changes, so running pods get the new rules.
Any other edit gives a new name, and so new pods, even that of a document in the policy's folder.
So does a new file: a pod's list of files is fixed, and it would otherwise get a new policy that
lacks one of its files.
*/}}
{{- define "tidegate.deskName" -}}
{{- $settings := include "tidegate.settings" . | fromJson -}}
{{- $policy := dig "directory" "policy" ($settings.policy | default dict) | clean -}}
{{- $fixed := list (omit $settings "policy") $policy -}}
{{- range $_, $path := include "tidegate.files" . | fromJson -}}
{{- $isPolicy := and (eq (dir $path) $policy) (has (ext $path) (list ".cedar" ".yaml" ".yml")) -}}
{{- $isLive := or (eq $path "tidegate.yaml") $isPolicy -}}
{{- $fixed = append $fixed (list $path (ternary "" ($.Files.Get (print "desk/" $path) | sha256sum) $isLive)) -}}
{{- end -}}
{{ .Release.Name }}-desk-{{ toJson $fixed | sha256sum | trunc 10 }}
{{- end -}}

{{/* Base64 keeps every byte, whatever a file's encoding and line ends. */}}
{{- define "tidegate.deskData" -}}
{{- $bytes := 0 -}}
binaryData:
{{- range $key, $path := include "tidegate.files" . | fromJson }}
{{- $content := $.Files.Get (print "desk/" $path) }}
{{- $bytes = add $bytes (len $content) }}
  {{ quote $key }}: {{ b64enc $content | quote }}
{{- end }}
{{- if gt $bytes 1000000 }}
{{- fail "The desk has over 1 MB, which a ConfigMap cannot hold. Put its documents, examples or models in the image, and name them by absolute paths." }}
{{- end }}
{{- end -}}
