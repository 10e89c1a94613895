import pytest
import torch

from turncue import TurncueError
from turncue.core.device import DEVICES, choose_for_cluster
from turncue.training.config import ComputeConfig, Schedule
from turncue_flows.compute.deepspeed_engine import deepspeed_settings


@pytest.mark.parametrize(
    ("resources", "chosen"),
    [({"CPU": 4}, ("cpu", "gloo")), ({"GPU": 1}, ("cuda", "nccl")), ({"NPU": 8}, ("npu", "hccl"))],
)
def test_auto_takes_the_accelerator_that_the_cluster_has(resources, chosen):
    device = choose_for_cluster("auto", resources)
    assert (device.kind, device.collectives) == chosen


@pytest.mark.skipif(hasattr(torch, "npu"), reason="this machine has Ascend support")
def test_ascend_without_its_extra_says_so():
    with pytest.raises(TurncueError, match="ascend extra"):
        DEVICES["npu"].open()


def test_deepspeed_reads_zero_precision_and_offload_from_the_recipe(monkeypatch):
    monkeypatch.setenv("DS_ACCELERATOR", "cpu")
    from deepspeed.runtime.config import DeepSpeedConfig

    compute = ComputeConfig(zero_stage=3, offload="all")
    parsed = DeepSpeedConfig(deepspeed_settings(compute, Schedule(batch_size=8, micro_batch_size=2), torch.bfloat16))
    zero = parsed.zero_config
    assert (zero.stage, zero.offload_optimizer.device, zero.offload_param.device) == (3, "cpu", "cpu")
    assert (parsed.bfloat16_config.enabled, parsed.gradient_accumulation_steps) == (True, 4)
