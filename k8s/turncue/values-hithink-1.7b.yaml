# The paper's recipe on 8 accelerators, for up to 1,000 hours of audio. Give it after values-nvidia.yaml.
training:
  recipe: hithink-1.7b
  maxHours: 72
  disk: 200Gi
  head:
    disk: 250Gi
  workers:
    count: 1
    devices: 8
    resources: {cpu: 64, memory: 128Gi}
