"""The memory, disk and time of the papers' recipes on the chart's pods. Nothing is trained: these are computed."""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from transformers import Qwen2Config, Qwen3ASRConfig, Qwen3Config, WhisperConfig

from turncue.core.clock import STEP_S
from turncue_flows.compute import room
from turncue_flows.core.overrides import merged
from turncue_flows.recipes.pipeline.flow import FLOWS
from turncue_flows.recipes.pipeline.needs import HALF, needs_of
from turncue_flows.recipes.pipeline.weight_counts import Counts, counts_of
from turncue_flows.recipes.recipe import load_recipe

RECIPES = ("turnfsm-7b", "hithink-1.7b", "tape-4b")
HOURS = 1000
_CHART = Path(__file__).parents[1] / "k8s/turncue"
_RAW_BYTES = HOURS * 3600 * 32_000  # as WAV at 16 kHz
_CHAMPION_COPIES = 2  # that a comparison adds, on the head or a worker
_FLOPS = 100e12  # assumed, of each accelerator
_HITHINK_TOKENS_PER_S = 40  # assumed: of audio, prompt and text, in a row's samples
_EXPORT_S_PER_GB = 3.5  # of the bundle; measured with SmolLM2-360M on one core, from files in the page cache


class Sizes(NamedTuple):
    pods: int
    devices: int
    device_memory: float
    worker_memory: float
    worker_disk: float
    head_memory: float
    head_disk: float
    checkpoint: float
    storage: float
    training_s: float
    export_s: float


def chart_values(*names: str) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for file in ("values", *(f"values-{name}" for name in names)):
        values = merged(values, yaml.safe_load((_CHART / f"{file}.yaml").read_text()))
    return values["training"]


def published(name: str, folder: Path) -> Any:
    """The recipe, with its models' published sizes in place of their names, so that no hub is needed."""
    qwen: dict[str, Any] = {"hidden_size": 3584, "intermediate_size": 18944, "vocab_size": 152064}
    qwen |= {"num_hidden_layers": 28, "num_attention_heads": 28, "num_key_value_heads": 4}
    qwen3: dict[str, Any] = {"hidden_size": 2560, "intermediate_size": 9728, "vocab_size": 151936}
    qwen3 |= {"num_hidden_layers": 36, "num_attention_heads": 32, "num_key_value_heads": 8, "tie_word_embeddings": True}
    whisper = WhisperConfig(d_model=768, encoder_layers=12, encoder_attention_heads=12, encoder_ffn_dim=3072)
    configs = {
        "turnfsm-7b": {"model.backbone.name": Qwen2Config(**qwen), "model.encoder.teacher": whisper},
        "hithink-1.7b": {"model.name": Qwen3ASRConfig()},
        "tape-4b": {"model": Qwen3Config(**qwen3)},
    }[name]
    for key, config in configs.items():
        config.save_pretrained(folder / name / key)
    return load_recipe(name, [f"{key}={folder / name / key}" for key in configs])


def _operations(recipe: Any, counts: Counts) -> float:
    """Six for each weight and token, or four for a weight that is frozen. A TurnFSM step has about one probe."""
    if recipe.kind == "tape":
        tokens = {"train": recipe.train.max_steps * recipe.train.batch_size * recipe.tape.window}
    elif recipe.kind == "hithink":
        tokens = {"train": recipe.train.epochs * HOURS * 3600 * _HITHINK_TOKENS_PER_S}
    else:
        steps = recipe.scenes.copies * HOURS * 3600 / STEP_S
        tokens = {"align": recipe.align.epochs * steps, "train": recipe.train.epochs * 2 * steps}
    return sum(
        count * (4 * counts.by_stage[stage][0] + 2 * counts.by_stage[stage][1]) for stage, count in tokens.items()
    )


def sizes_of(name: str, folder: Path) -> Sizes:
    recipe, workers = published(name, folder), chart_values("nvidia", name)["workers"]
    counts, pods, devices = counts_of(recipe), workers["count"], workers["devices"]
    unused = {"tune", "intent"} if recipe.kind == "turnfsm" else set()
    stages = [*(stage.name for stage in FLOWS[recipe.kind].stages if stage.name not in unused), "register", "canary"]
    needs = needs_of(recipe, stages, counts, 0 if recipe.kind == "tape" else HOURS, on_accelerators=True)
    bundle, train = needs["export"].stored, needs["train"]
    besides = HALF * sum(counts.pretrained.values()) + _RAW_BYTES / pods + _CHAMPION_COPIES * bundle
    return Sizes(
        pods=pods,
        devices=devices,
        device_memory=max(need.device_memory for need in needs.values()),
        worker_memory=max(room.node_memory(need, devices) for need in needs.values()),
        worker_disk=max(room.worker_disk(needs, stage, devices) for stage in needs) + besides,
        head_memory=room.HEAD_MEMORY,
        head_disk=room.head_disk(needs) + _RAW_BYTES + _CHAMPION_COPIES * bundle,
        checkpoint=train.checkpoint,
        storage=max(room.storage(needs, stage) for stage in needs),
        training_s=_operations(recipe, counts) / (_FLOPS * recipe.compute.workers),
        export_s=_EXPORT_S_PER_GB * bundle / room.GB,
    )


def table(found: dict[str, Sizes]) -> str:
    in_bytes = {
        "Memory of an accelerator, before activations": "device_memory",
        "Memory of a worker pod": "worker_memory",
        "Disk of a worker pod": "worker_disk",
        "Memory of the head": "head_memory",
        "Disk of the head": "head_disk",
        "A checkpoint": "checkpoint",
        "`work/` in S3": "storage",
    }
    in_time = {"Training": "training_s", "Export, without its transfers": "export_s"}
    rows = [["Computed", *(f"`{name}`" for name in found)], ["---"] * (1 + len(found))]
    rows.append(["Pods, and accelerators in each", *(f"{one.pods} and {one.devices}" for one in found.values())])
    for titles, written in ((in_bytes, _gigabytes), (in_time, _duration)):
        rows += [[title, *(written(getattr(one, key)) for one in found.values())] for title, key in titles.items()]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _gigabytes(size: float) -> str:
    return f"{size / room.GB:.{int(size < 10 * room.GB)}f} GB"


def _duration(seconds: float) -> str:
    if seconds >= 3600:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 60:.0f} min" if seconds >= 90 else f"{seconds:.0f} s"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(table({name: sizes_of(name, Path(scratch)) for name in RECIPES}))
