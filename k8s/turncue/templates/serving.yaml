{{- define "turncue.servingEnv" -}}
{{- $settings := .Values.serving.settings }}
env:
  - {name: RAY_SERVE_ENABLE_HA_PROXY, value: "1"}
  - {name: RAY_SERVE_THROUGHPUT_OPTIMIZED, value: "1"}
  - {name: RAY_SERVE_HAPROXY_NBTHREAD, value: "1"}
  # Any change of replicas reloads HAProxy, which by default cuts its calls two minutes later.
  - {name: RAY_SERVE_HAPROXY_HARD_STOP_AFTER_S, value: "{{ int $settings.drain_s }}"}
  # No HAProxy can count the others' calls, so each takes turns among replicas and moves on from a full one.
  - {name: RAY_SERVE_HAPROXY_BALANCE_ALGORITHM, value: roundrobin}
  - {name: RAY_SERVE_HAPROXY_RETRY_ON, value: conn-failure 503}
  - {name: RAY_SERVE_HAPROXY_RETRIES, value: "8"}
  - {name: RAY_worker_niceness, value: "0"}
  {{- with .Values.serving.tokenSecret }}
  - name: TURNCUE_TOKEN
    valueFrom: {secretKeyRef: {name: {{ quote . }}, key: token}}
  {{- end }}
{{- end }}

{{- if .Values.serving.enabled }}
{{- $name := .Release.Name }}
{{- $workers := .Values.serving.workers }}
{{- $settings := deepCopy .Values.serving.settings }}
{{- with get (dict "nvidia" "cuda" "ascend" "npu") $workers.accelerator }}
{{- $_ := set $settings "device" . }}
{{- end }}
{{- if not (or .Values.serving.tokenSecret $settings.anonymous $settings.token_digests) }}
{{- fail "set serving.tokenSecret, or serving.settings.anonymous to serve without a token" }}
{{- end }}
{{- $drain := int $settings.drain_s }}
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: {{ $name }}
spec:
  # A new image or new resources bring up a second cluster. The old one keeps its calls for this long.
  rayClusterDeletionDelaySeconds: {{ $drain }}
  excludeHeadPodFromServeSvc: true
  serveConfigV2: |
    http_options: {host: 0.0.0.0, port: 8000}
    applications:
      - name: turncue
        import_path: turncue_flows.serving.application:build
        args: {{ toJson $settings }}
  rayClusterConfig:
    rayVersion: {{ quote .Values.rayVersion }}
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 60
      {{- include "turncue.confined" . | nindent 6 }}
    gcsFaultToleranceOptions:
      redisAddress: {{ .Values.redis.external | default (printf "%s-redis:6379" $name) | quote }}
      redisPassword:
        valueFrom: {secretKeyRef: {name: {{ quote .Values.redis.secret }}, key: password}}
    headGroupSpec:
      # With no CPUs it runs no replica, so losing it costs no call.
      rayStartParams: {num-cpus: "0"}
      template:
        metadata:
          labels:
            {{- include "turncue.labels" (list $name "serving") | nindent 12 }}
        spec:
          {{- include "turncue.pod" . | nindent 10 }}
          containers:
            - name: ray
              image: {{ quote .Values.image }}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}
              {{- include "turncue.container" . | nindent 14 }}
              {{- include "turncue.resources" .Values.serving.head | nindent 14 }}
              {{- include "turncue.rayProbes" . | nindent 14 }}
              readinessProbe:
                {{- include "turncue.rayHealth" . | nindent 16 }}
              {{- include "turncue.servingEnv" . | nindent 14 }}
    workerGroupSpecs:
      - groupName: replicas
        # KubeRay never passes a change of these on to a running cluster. Pods follow Serve's replicas, and its limits.
        minReplicas: 1
        maxReplicas: 10000
        {{- include "turncue.startParams" (list $workers (dict "num-cpus" "1")) | nindent 8 }}
        template:
          metadata:
            labels:
              {{- include "turncue.labels" (list $name "serving") | nindent 14 }}
            # KubeRay would not notice a change of either, and so would start no new cluster.
            annotations:
              checksum/tolerations: {{ toJson $workers.tolerations | sha256sum | quote }}
              {{- with .Values.serving.tokenSecret }}
              checksum/token: {{ lookup "v1" "Secret" $.Release.Namespace . | dig "data" "token" "" | sha256sum | quote }}
              {{- end }}
          spec:
            {{- include "turncue.pod" . | nindent 12 }}
            serviceAccountName: {{ $name }}-serving
            terminationGracePeriodSeconds: {{ add $drain 120 }}
            nodeSelector: {{ toJson $workers.nodeSelector }}
            tolerations: {{ toJson $workers.tolerations }}
            topologySpreadConstraints:
              - maxSkew: 1
                topologyKey: kubernetes.io/hostname
                whenUnsatisfiable: ScheduleAnyway
                labelSelector:
                  matchLabels:
                    {{- include "turncue.labels" (list $name "serving") | nindent 20 }}
            containers:
              - name: ray
                image: {{ $workers.image | default .Values.image | quote }}
                ports:
                  - {name: serve, containerPort: 8000}
                {{- include "turncue.container" . | nindent 16 }}
                {{- include "turncue.resources" $workers | nindent 16 }}
                {{- include "turncue.rayProbes" . | nindent 16 }}
                # HAProxy passes this once a replica has its model, and fails it when the pod begins to drain.
                readinessProbe:
                  httpGet: {path: /-/healthz, port: serve}
                  periodSeconds: 2
                  timeoutSeconds: 2
                  failureThreshold: 2
                {{- include "turncue.servingEnv" . | nindent 16 }}
                  # On SIGTERM, Ray waits this long for the pod's calls.
                  - {name: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S, value: "{{ add $drain 60 }}"}
                  # And this long for a new head.
                  - {name: RAY_gcs_rpc_server_reconnect_timeout_s, value: "3600"}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}-serving
spec:
  # maxUnavailable works only for pods whose owner has a scale, and a RayCluster has none.
  minAvailable: {{ sub $settings.min_replicas 1 }}
  selector:
    matchLabels:
      ray.io/node-type: worker
      {{- include "turncue.labels" (list $name "serving") | nindent 6 }}
{{- with .Values.serving.firstModel }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-first-model-{{ $.Release.Revision }}
spec:
  backoffLimit: 10
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels:
        {{- include "turncue.labels" (list $name "training") | nindent 8 }}
    spec:
      {{- include "turncue.pod" $ | nindent 6 }}
      serviceAccountName: {{ $name }}-training
      restartPolicy: OnFailure
      containers:
        - name: deploy
          image: {{ quote $.Values.image }}
          command: [turncue, deploy, --first, --, {{ quote . }}]
          {{- include "turncue.container" $ | nindent 10 }}
          {{- include "turncue.resources" (dict "resources" (dict "cpu" "500m" "memory" "1Gi")) | nindent 10 }}
{{- end }}
{{- end }}
