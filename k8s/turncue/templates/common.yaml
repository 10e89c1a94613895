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
  {{- range $name, $value := .Values.storage.env }}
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
