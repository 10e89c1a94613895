# The paper's recipe on 16 accelerators, for up to 1,000 hours of audio. Give it after values-nvidia.yaml or values-ascend.yaml.
training:
  recipe: turnfsm-7b
  maxHours: 72
  disk: 300Gi
  head:
    disk: 300Gi
  workers:
    count: 2
    devices: 8
    resources: {cpu: 64, memory: 256Gi}
