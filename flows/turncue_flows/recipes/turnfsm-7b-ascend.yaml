description: The same on 16 Ascend 910B, over HCCL.
extends: turnfsm-7b
compute: {device: npu}
