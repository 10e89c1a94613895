"""Stage two under Ray Train and DeepSpeed, against a bare torch loop whose batches are made beforehand.

Both fine-tune the bundled model on the same batches of the sample corpus, on one thread of the CPU.
"""

import json
import tempfile
import time
from pathlib import Path
from statistics import mean

import torch

from turncue.bundle import resolve
from turncue.core.device import DEVICES
from turncue.training.loop import Loop
from turncue.turnfsm.setups import Lineage, state_prediction
from turncue_flows.recipes.pipeline.flow import run_recipe
from turncue_flows.recipes.recipe import load_recipe
from turncue_flows.storage.records import CURVE
from turncue_flows.storage.workdir import Workdir

_STEPS, _WARM_UP = 80, 20


def main() -> None:
    settings = ["compute.device=cpu", "compute.threads=1", "train.epochs=9", f"train.max_steps={_STEPS}"]
    recipe = load_recipe("quickstart", settings)
    with tempfile.TemporaryDirectory() as folder:
        stages = run_recipe(recipe, Workdir.choose(Path(folder)), "train")["stages"]
        flow = [json.loads(line)["seconds"] for line in Path(stages["train"], CURVE).read_text().splitlines()]
        lineage = Lineage(recipe.model, resolve(None), ())
        objective, train, dev = state_prediction(lineage, Path(stages["features"]), recipe.train)
        batches = [Loop(recipe.train, train, dev, recipe.seed).batches_of(step, 0, 1)[0] for step in range(_STEPS)]

    torch.set_num_threads(1)
    optimizer, bare = torch.optim.AdamW(objective.parameters(), recipe.train.learning_rate, fused=True), []
    for batch in batches:
        started = time.perf_counter()
        with torch.autocast("cpu", enabled=DEVICES["cpu"].dtype("auto") == torch.bfloat16):
            loss = objective(batch).mean()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(objective.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        bare.append(time.perf_counter() - started)
    flow_s, bare_s = mean(flow[_WARM_UP:]), mean(bare[_WARM_UP:])
    print(f"a step takes {flow_s:.3f} s in the flow and {bare_s:.3f} s bare: {bare_s / flow_s:.0%} of its throughput")


if __name__ == "__main__":
    main()
