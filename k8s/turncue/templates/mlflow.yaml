{{- if not .Values.mlflow.external }}
{{- $name := printf "%s-mlflow" .Release.Name }}
{{- $labels := include "turncue.labels" (list .Release.Name "mlflow") }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
spec:
  selector:
    matchLabels:
      {{- $labels | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $labels | nindent 8 }}
    spec:
      {{- include "turncue.pod" . | nindent 6 }}
      serviceAccountName: {{ $name }}
      containers:
        - name: mlflow
          image: {{ quote .Values.image }}
          command:
            - mlflow
            - server
            - --host=0.0.0.0
            - --port=5000
            - --workers=2
            - {{ printf "--artifacts-destination=%s/mlflow" (trimSuffix "/" .Values.storage.uri) | quote }}
            - --allowed-hosts={{ $name }}:5000,{{ $name }}.{{ .Release.Namespace }}.svc:5000,localhost:*,127.0.0.1:*
          env:
            - {name: MLFLOW_SERVER_ENABLE_JOB_EXECUTION, value: "false"}
            # Or it would also send browsers and clients outside the cluster to S3, which they may not reach.
            - {name: MLFLOW_ENABLE_PROXY_MULTIPART_UPLOAD, value: "false"}
            - {name: MLFLOW_ENABLE_PROXY_MULTIPART_DOWNLOAD, value: "false"}
            - name: MLFLOW_BACKEND_STORE_URI
              valueFrom: {secretKeyRef: {name: {{ quote .Values.mlflow.databaseSecret }}, key: uri}}
          ports:
            - {name: http, containerPort: 5000}
          startupProbe: {httpGet: {path: /health, port: http}, periodSeconds: 5, failureThreshold: 60}
          readinessProbe: {httpGet: {path: /health, port: http}, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /health, port: http}, timeoutSeconds: 5, failureThreshold: 6}
          {{- include "turncue.container" . | nindent 10 }}
          {{- include "turncue.resources" .Values.mlflow | nindent 10 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
spec:
  selector:
    {{- $labels | nindent 4 }}
  ports:
    - {name: http, port: 5000, targetPort: http}
{{- end }}
