# Trains on NVIDIA GPUs. The bundled model is served best on CPUs; for a large one, give serving.workers the same.
training:
  workers:
    image: turncue:0.1.0-cuda
    accelerator: nvidia
    count: 1
    resources: {cpu: 6, memory: 24Gi}
    tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
