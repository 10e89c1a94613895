"""The bundled model, altered."""

import shutil

import numpy as np
import onnx
from onnx import helper, numpy_helper

from turncue import bundle


def with_policy(folder, eagerness, **changes):
    manifest = bundle.read_manifest(shutil.copytree(bundle.resolve(None), folder))
    thresholds = manifest.thresholds | {eagerness: manifest.thresholds[eagerness].model_copy(update=changes)}
    manifest.model_copy(update={"thresholds": thresholds}).write(folder)
    return folder


def crashing(folder, after_steps, like=None):
    """Its graph looks each stream's position up in a table that is too short. It never sleeps."""
    manifest = bundle.read_manifest(shutil.copytree(bundle.resolve(like), folder))
    model = onnx.load(folder / bundle.STEP, load_external_data=False)
    for node in model.graph.node:
        node.input[:] = ["looked_up" if name == "position" else name for name in node.input]
    model.graph.initializer.append(numpy_helper.from_array(np.arange(after_steps), "table"))
    model.graph.node.insert(0, helper.make_node("Gather", ["table", "position"], ["looked_up"]))
    onnx.save(model, folder / bundle.STEP)
    files = manifest.files | {bundle.STEP: bundle.digest(folder / bundle.STEP)}
    manifest.model_copy(update={"files": files, "sleep": None}).write(folder)
    return folder
