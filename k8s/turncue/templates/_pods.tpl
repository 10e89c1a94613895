{{/* KubeRay overwrites app.kubernetes.io/name on its pods, so selectors use labels of our own. */}}
{{- define "turncue.labels" -}}
turncue/release: {{ index . 0 | quote }}
turncue/part: {{ index . 1 }}
{{- end }}

{{- define "turncue.pod" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  fsGroup: 1000
  seccompProfile: {type: RuntimeDefault}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
enableServiceLinks: false
volumes:
  - {name: tmp, emptyDir: {}}
  - {name: work, emptyDir: {}}
{{- end }}

{{- define "turncue.confined" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "turncue.container" -}}
{{ include "turncue.confined" . }}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  - {name: work, mountPath: /work}
envFrom:
  - configMapRef: {name: {{ .Release.Name }}-env}
  {{- range compact (list .Values.storage.secret .Values.mlflow.credentialsSecret) }}
  - secretRef: {name: {{ quote . }}}
  {{- end }}
{{- end }}

{{/* Requests equal limits, so that no neighbour takes the time that a live call needs. */}}
{{- define "turncue.resources" -}}
{{- $wanted := deepCopy .resources }}
{{- with get (dict "nvidia" "nvidia.com/gpu" "ascend" "huawei.com/Ascend910") (.accelerator | default "none") }}
{{- $_ := set $wanted . ($.devices | default 1) }}
{{- end }}
resources: {{ toJson (dict "requests" $wanted "limits" $wanted) }}
{{- end }}

{{/* KubeRay counts GPUs from the limits by itself, but not Ascend devices. */}}
{{- define "turncue.startParams" -}}
{{- $params := deepCopy (index . 1) }}
{{- with index . 0 }}
{{- if eq .accelerator "ascend" }}
{{- $_ := set $params "resources" (printf "'{\"NPU\": %d}'" (int (.devices | default 1))) }}
{{- end }}
{{- end }}
rayStartParams: {{ toJson $params }}
{{- end }}

{{- define "turncue.rayHealth" -}}
httpGet: {path: /api/healthz, port: 52365}
periodSeconds: 5
timeoutSeconds: 5
{{- end }}

{{- define "turncue.rayProbes" -}}
startupProbe:
  {{- include "turncue.rayHealth" . | nindent 2 }}
  failureThreshold: 120
livenessProbe:
  {{- include "turncue.rayHealth" . | nindent 2 }}
  failureThreshold: 120
{{- end }}
