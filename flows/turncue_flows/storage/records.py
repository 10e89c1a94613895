"""The small JSON files by which work is recorded, and found again."""

import hashlib
import json
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

Summary = dict[str, Any]
CURVE, TRAINED = "curve.jsonl", "trained.safetensors"  # what a training stage leaves
MADE_FROM = "made_from.json"  # in a stage's folder, so that `forget` can tell which stages a dataset went into


def fingerprint(value: Any) -> str:
    return hashlib.sha256(json.dumps(to_jsonable_python(value)).encode()).hexdigest()[:12]


def read_curve(folder: Path) -> list[dict[str, float]]:
    """Each step of a training stage once. Those after a checkpoint were noted again if it was resumed from there."""
    points = map(json.loads, (folder / CURVE).read_text("utf-8").splitlines())
    return list({point["step"]: point for point in points}.values())


def write_json(path: Path, value: Any) -> None:
    """Whole or not at all."""
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(to_jsonable_python(value), indent=1) + "\n", "utf-8")
    partial.replace(path)
