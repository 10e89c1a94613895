{{/* Files move in parts, straight to and from S3. MLflow's proxy sends nothing until it has fetched a whole file. */}}
{{- define "turncue.transfers" -}}
MLFLOW_ENABLE_PROXY_MULTIPART_UPLOAD: "true"
MLFLOW_ENABLE_PROXY_MULTIPART_DOWNLOAD: "true"
MLFLOW_MULTIPART_DOWNLOAD_CHUNK_SIZE: "16777216"  # up to 20 are in memory at once
MLFLOW_PRESIGNED_DOWNLOAD_URL_TTL_SECONDS: "3600"
{{- if not (keys .Values.storage.env | join " " | contains "ENDPOINT_URL") }}
MLFLOW_BOTO_CLIENT_ADDRESSING_STYLE: virtual  # or links name AWS's global endpoint, and not the bucket's region
{{- end }}
{{- end -}}

apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-env
data:
  HOME: /work
  TURNCUE_WORKDIR: /work/turncue
  MLFLOW_TRACKING_URI: {{ .Values.mlflow.external | default (printf "http://%s-mlflow:5000" .Release.Name) | quote }}
  MLFLOW_DISABLE_TELEMETRY: "true"
  RAY_USAGE_STATS_ENABLED: "0"
  {{- $env := deepCopy .Values.storage.env }}
  {{- if not .Values.mlflow.external }}
  {{- $env = merge $env (include "turncue.transfers" . | fromYaml) }}
  {{- end }}
  {{- range $name, $value := $env }}
  {{ quote $name }}: {{ quote $value }}
  {{- end }}
{{- range $part, $annotations := .Values.serviceAccountAnnotations }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $.Release.Name }}-{{ $part }}
  annotations: {{ toJson $annotations }}
automountServiceAccountToken: false
{{- end }}
