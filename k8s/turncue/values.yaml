# Built from infra/images/cpu.Dockerfile. Heads and MLflow always use this one.
image: turncue:0.1.0
imagePullSecrets: []
rayVersion: 2.61.0

storage:
  uri: ""     # required, as in s3://bucket/turncue
  env: {}     # such as AWS_REGION and AWS_ENDPOINT_URL
  secret: ""  # with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; not needed with workload identity

# For the accounts RELEASE-serving, RELEASE-training and RELEASE-mlflow.
serviceAccountAnnotations: {serving: {}, training: {}, mlflow: {}}

mlflow:
  external: ""                      # its URL; otherwise the chart runs one
  credentialsSecret: ""             # for an external one, with MLFLOW_TRACKING_TOKEN or the like
  databaseSecret: turncue-database  # key `uri`: postgresql://...
  resources: {cpu: 1, memory: 2Gi}

serving:
  enabled: true
  tokenSecret: turncue-token  # key `token`: one, or several with commas between. Run `helm upgrade` after editing it
  firstModel: bundled         # becomes champion if there is none; "" to wait for a training run
  settings:                   # any of those in docs/server.md
    model: models:/turncue@champion
    max_streams: 1000         # or fewer, since a replica that lags refuses new calls
    min_replicas: 2
    max_replicas: 10
    drain_s: 14400
  head:
    resources: {cpu: 1, memory: 4Gi}
  workers:  # one replica in each
    image: ""
    resources: {cpu: 2, memory: 4Gi}
    accelerator: none
    nodeSelector: {}
    tolerations: []

# It holds the serving cluster's state, so that a new head can take over from a lost one.
redis:
  external: ""           # host:port; otherwise the chart runs one
  secret: turncue-redis  # key `password`
  image: valkey/valkey:8.1-alpine
  storage: 2Gi
  resources: {cpu: 250m, memory: 1Gi}

training:
  run: ""       # any new name here starts one run
  schedule: ""  # such as "0 2 * * *"; the operator needs its RayCronJob feature gate
  timeZone: Etc/UTC
  recipe: quickstart
  data: []      # s3:// URIs
  set: []       # KEY=VALUE, as for `turncue run --set`
  maxHours: 20  # for up to 4 tries together
  disk: 50Gi    # on each pod
  head:
    disk: ""    # if it differs from the workers'
    resources: {cpu: 2, memory: 8Gi}
  workers:
    count: 2
    image: ""
    resources: {cpu: 4, memory: 16Gi}
    accelerator: none
    devices: 1  # in each pod, with an accelerator
    nodeSelector: {}
    tolerations: []

networkPolicy:
  enabled: true
  clients:  # who may reach the server, Prometheus included
    - podSelector: {}
  operator:
    - namespaceSelector: {}
      podSelector: {matchLabels: {app.kubernetes.io/component: kuberay-operator}}
