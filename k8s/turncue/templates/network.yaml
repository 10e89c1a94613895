{{- if .Values.networkPolicy.enabled }}
{{- $release := .Release.Name }}
{{- $policy := .Values.networkPolicy }}
{{- /* Which of our own parts may reach each part. MLflow has no log-in, so this is all that guards the registry. */}}
{{- $callers := dict "serving" (list "serving") "training" (list "training") "mlflow" (list "serving" "training") "redis" (list "serving") }}
{{- range $part, $from := $callers }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $release }}-{{ $part }}
spec:
  podSelector:
    matchLabels:
      {{- include "turncue.labels" (list $release $part) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        {{- range $from }}
        - podSelector:
            matchLabels:
              {{- include "turncue.labels" (list $release .) | nindent 14 }}
        {{- end }}
    {{- if has $part (list "serving" "training") }}
    - from: {{ toJson $policy.operator }}
      ports: [{port: 8265}, {port: 8000}]
    {{- end }}
    {{- if eq $part "serving" }}
    - from: {{ toJson $policy.clients }}
      ports: [{port: 8000}]
    {{- end }}
{{- end }}
{{- end }}
