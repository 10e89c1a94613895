# Trains on Ascend 910 devices. The nodes need the driver, the Ascend Docker runtime and the device plug-in.
training:
  workers:
    image: turncue:0.1.0-ascend
    accelerator: ascend
    count: 1
    devices: 8
    resources: {cpu: 64, memory: 256Gi}
    nodeSelector: {accelerator: huawei-Ascend910}
