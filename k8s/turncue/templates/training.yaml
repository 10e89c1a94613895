{{- define "turncue.job" -}}
{{- $training := .Values.training }}
{{- $workers := $training.workers }}
{{- $device := get (dict "none" "cpu" "nvidia" "cuda" "ascend" "npu") $workers.accelerator }}
{{- $ranks := mul $workers.count (ternary 1 $workers.devices (eq $device "cpu")) }}
{{- $arguments := list $training.recipe "--json" "--job-hours" (toString (int $training.maxHours)) }}
{{- range required "training.data names nothing to train on" ($training.data | default nil) }}
{{- $arguments = concat $arguments (list "--data" .) }}
{{- end }}
{{- $own := list (printf "storage=%s" .Values.storage.uri) (printf "compute.device=%s" $device) (printf "compute.workers=%d" $ranks) }}
{{- range concat $own $training.set }}
{{- $arguments = concat $arguments (list "--set" .) }}
{{- end }}
{{- $quoted := list }}
{{- range $arguments }}
{{- $quoted = append $quoted (printf "'%s'" (replace "'" "'\\''" .)) }}
{{- end }}
entrypoint: {{ printf "turncue run %s" (join " " $quoted) | quote }}
# The other modes pass the command through a second shell.
submissionMode: HTTPMode
# A retry gets a new cluster, and goes on from what is in S3. KubeRay would retry a model that was turned down, and
# start the deadline anew, so with --job-hours the run stops the job itself.
backoffLimit: 3
activeDeadlineSeconds: {{ mul 3600 $training.maxHours }}
shutdownAfterJobFinishes: true
ttlSecondsAfterFinished: 600
rayClusterSpec:
  rayVersion: {{ quote .Values.rayVersion }}
  authOptions: {mode: token}
  headGroupSpec:
    rayStartParams: {num-cpus: "0"}
    template:
      {{- include "turncue.trainingPod" (list . $training.head) | nindent 6 }}
  workerGroupSpecs:
    - groupName: workers
      replicas: {{ $workers.count }}
      minReplicas: {{ $workers.count }}
      maxReplicas: {{ $workers.count }}
      {{- include "turncue.startParams" (list $workers dict) | nindent 6 }}
      template:
        {{- include "turncue.trainingPod" (list . $workers) | nindent 8 }}
{{- end }}

{{- define "turncue.trainingPod" -}}
{{- $top := index . 0 }}
{{- $pod := deepCopy (index . 1) }}
{{- $_ := set $pod.resources "ephemeral-storage" ($pod.disk | default $top.Values.training.disk) }}
metadata:
  labels:
    {{- include "turncue.labels" (list $top.Release.Name "training") | nindent 4 }}
  annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}
spec:
  {{- include "turncue.pod" $top | nindent 2 }}
  serviceAccountName: {{ $top.Release.Name }}-training
  nodeSelector: {{ toJson ($pod.nodeSelector | default dict) }}
  tolerations: {{ toJson ($pod.tolerations | default list) }}
  # Runs share S3's work/, and a RayCronJob has no concurrency policy. So no pod starts while another run has one.
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: kubernetes.io/os  # the same on every node
          mismatchLabelKeys: [ray.io/cluster]
          labelSelector:
            matchExpressions: [{key: ray.io/cluster, operator: Exists}]
            matchLabels:
              {{- include "turncue.labels" (list $top.Release.Name "training") | nindent 14 }}
  containers:
    - name: ray
      image: {{ $pod.image | default $top.Values.image | quote }}
      {{- include "turncue.container" $top | nindent 6 }}
      env:  # from inside, a pod sees its node's whole disk
        - name: TURNCUE_NODE_DISK
          valueFrom: {resourceFieldRef: {resource: limits.ephemeral-storage}}
      {{- include "turncue.resources" $pod | nindent 6 }}
      {{- include "turncue.rayProbes" $top | nindent 6 }}
      readinessProbe:
        {{- include "turncue.rayHealth" $top | nindent 8 }}
{{- end }}

{{- with .Values.training.run }}
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: {{ $.Release.Name }}-run-{{ . }}
spec:
  {{- include "turncue.job" $ | nindent 2 }}
{{- end }}
{{- with .Values.training.schedule }}
---
apiVersion: ray.io/v1
kind: RayCronJob
metadata:
  name: {{ $.Release.Name }}-retrain
spec:
  schedule: {{ quote . }}
  timeZone: {{ quote $.Values.training.timeZone }}
  jobTemplate:
    {{- include "turncue.job" $ | nindent 4 }}
{{- end }}
