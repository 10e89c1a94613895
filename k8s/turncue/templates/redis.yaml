{{- if and .Values.serving.enabled (not .Values.redis.external) }}
{{- $name := printf "%s-redis" .Release.Name }}
{{- $labels := include "turncue.labels" (list .Release.Name "redis") }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
spec:
  serviceName: {{ $name }}
  selector:
    matchLabels:
      {{- $labels | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $labels | nindent 8 }}
    spec:
      {{- include "turncue.pod" . | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: redis
          image: {{ quote .Values.redis.image }}
          args: [--dir, /data, --appendonly, "yes", --requirepass, $(PASSWORD)]
          env:
            - name: PASSWORD
              valueFrom: {secretKeyRef: {name: {{ quote .Values.redis.secret }}, key: password}}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe: {tcpSocket: {port: redis}}
          livenessProbe: {tcpSocket: {port: redis}, failureThreshold: 6}
          volumeMounts:
            - {name: data, mountPath: /data}
          {{- include "turncue.confined" . | nindent 10 }}
          {{- include "turncue.resources" .Values.redis | nindent 10 }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ quote .Values.redis.storage }}}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
spec:
  selector:
    {{- $labels | nindent 4 }}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
{{- end }}
