"""The memory and disk that each stage of a recipe needs.

Activations are left out, and what is uncertain is taken at its low end, so that a run which would fit is not refused.
"""

from collections.abc import Sequence

from turncue.core.clock import SAMPLE_RATE, STEP_S
from turncue.training.config import ComputeConfig, Schedule
from turncue.turnfsm.model.architecture import FRAMES_PER_STEP
from turncue_flows.compute.room import GB, Need
from turncue_flows.recipes.pipeline.weight_counts import Counts
from turncue_flows.recipes.recipe import BaseRecipe, Recipe

HALF, SINGLE = 2, 4  # bytes of a weight in bfloat16, as pretrained models come, and in float32
WORKER_MEMORY = 0.5 * GB  # with torch, transformers and DeepSpeed loaded, as measured
_ADAM = 2 * SINGLE
_SAMPLES_PER_HOUR = 3600 * SAMPLE_RATE
_FLAC_PER_HOUR = 0.45 * HALF * _SAMPLES_PER_HOUR
_BUNDLE_BYTES = {"int8": 1, "bfloat16": HALF, "float32": SINGLE}
_ONNX_COPIES = 3  # of the weights in float32, that tracing and writing the step hold


def needs_of(
    recipe: BaseRecipe, stages: Sequence[str], counts: Counts, hours: float, on_accelerators: bool
) -> dict[str, Need]:
    """`hours` is of the audio in the data."""
    needs = _of_data(recipe, counts, hours) | _of_release(recipe, counts, on_accelerators)
    for stage, (held, trained) in counts.by_stage.items():
        if stage in stages:
            needs[stage] = _of_training(held, trained, recipe.compute, getattr(recipe, stage), on_accelerators)
    return {stage: needs[stage] for stage in stages if stage in needs}


def _of_data(recipe: BaseRecipe, counts: Counts, hours: float) -> dict[str, Need]:
    dataset = hours * _FLAC_PER_HOUR
    needs = {stage: Need(stored=dataset) for stage in ("ingest", "label", "intent", "samples", "filter", "examples")}
    needs["version"] = Need(stored=dataset, on_head=dataset)
    if isinstance(recipe, Recipe):
        # Scenes add pauses to the rows, and leave out those of the test split and the silence that is slept through.
        scenes = hours * recipe.scenes.copies + recipe.scenes.overlap_hours
        needs["scenes"] = Need(stored=scenes * HALF * _SAMPLES_PER_HOUR)
        needs["features"] = Need(stored=scenes * 3600 / STEP_S * FRAMES_PER_STEP * counts.feature_width * HALF)
    return needs


def _of_training(held: int, trained: int, compute: ComputeConfig, schedule: Schedule, on_accelerators: bool) -> Need:
    """ZeRO's stages 1, 2 and 3 share out the optimizer's state, then the gradients, then the weights."""
    size = SINGLE if compute.precision == "fp32" else HALF

    def share(total: float, from_stage: int) -> float:
        return total / compute.workers if compute.zero_stage >= from_stage else total

    master = SINGLE if size == HALF or compute.zero_stage else 0  # the optimizer's own copy of the weights
    weights, gradients = share(size * held, 3), share(size * trained, 2)
    optimizer, saved = share((master + _ADAM) * trained, 1), share((SINGLE + _ADAM) * trained, 1)
    on_device = weights * (compute.offload != "all") + (gradients + optimizer) * (compute.offload == "none")
    on_device *= on_accelerators
    # A worker reads its share of a checkpoint into memory. On a CPU, Adam's state then stays where it was read to.
    memory = WORKER_MEMORY + weights + gradients + optimizer - on_device + saved * on_accelerators
    if schedule.max_steps and schedule.max_steps <= schedule.checkpoint_steps:
        saved = 0
    result = SINGLE * trained
    return Need(
        compute.workers,
        memory,
        on_device,
        scratch=saved + (result / compute.workers if schedule.patience else 0),
        checkpoint=saved * (compute.workers if compute.zero_stage else 1),
        stored=result,
        on_worker=result,
    )


def _of_release(recipe: BaseRecipe, counts: Counts, on_accelerators: bool) -> dict[str, Need]:
    export = recipe.export if isinstance(recipe, Recipe) else "bfloat16"
    bundle, whole = _BUNDLE_BYTES[export] * counts.shipped, SINGLE * counts.shipped
    is_mixed = isinstance(recipe, Recipe) and recipe.tune is not None and recipe.tune.share < 1
    copies = is_mixed + (0 if export == "bfloat16" else _ONNX_COPIES)
    if export != "bfloat16":
        running = Need(memory=bundle)
    elif on_accelerators:
        running = Need(memory=WORKER_MEMORY, device_memory=bundle)
    else:
        running = Need(memory=WORKER_MEMORY + (whole if isinstance(recipe, Recipe) else bundle))
    # A pretrained model is changed in a scratch file before it is saved.
    scratch = 0 if isinstance(recipe, Recipe) else bundle
    return {
        "untuned": running,
        "export": Need(memory=WORKER_MEMORY + copies * whole, scratch=scratch, stored=bundle, on_worker=bundle),
        "evaluate": running._replace(stored=bundle),
        "register": Need(on_head=bundle),
        "canary": Need(on_head=bundle),  # which is fetched from the registry, and checked
    }
