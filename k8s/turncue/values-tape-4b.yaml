# The paper's recipe on 4 accelerators, for up to 1,000 hours of audio. Give it after values-nvidia.yaml.
training:
  recipe: tape-4b
  maxHours: 72
  disk: 300Gi
  head:
    disk: 200Gi
  workers:
    count: 1
    devices: 4
    resources: {cpu: 32, memory: 128Gi}
