"""An adapter for eot-bench: eot-harness predict-streaming --adapter turncue.integrations.eot_bench:Adapter"""

import asyncio
import io
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import soxr

from turncue.audio.files import mono, read_recording
from turncue.audio.pcm import to_float
from turncue.core.clock import SAMPLE_RATE, Samples
from turncue.streaming.detector import Detector
from turncue.streaming.events import Frame

_SHORTEST_SPAN_S, _SLACK_S, _LONGEST_ROW_S = 0.1, 1e-9, 7200


class Adapter:
    """The harness passes no arguments, so another model is named in TURNCUE_MODEL."""

    display_name = "turncue"

    def __init__(self) -> None:
        self._detector = Detector.load(os.environ.get("TURNCUE_MODEL"))
        self.adapter_id = f"turncue-{self._detector.manifest.name}"

    async def predict_turn(self, row: Mapping[str, Any], *, inference_interval: float) -> dict[str, Any]:
        samples = _samples(row["audio"])
        outputs = await asyncio.to_thread(self._detector.stream(frames=True).push, samples)
        frames = [output for output in outputs if isinstance(output, Frame)]
        return {
            "id": row["id"],
            "audio_sec": len(samples) / SAMPLE_RATE,
            "events": [{"timestamp": frame.time, "p_eot": frame.beliefs.p_end} for frame in frames],
            "prediction_rows": list(_predictions(row, frames, inference_interval)),
        }


def _samples(audio: Mapping[str, Any]) -> Samples:
    if audio.get("bytes"):
        return mono(read_recording(io.BytesIO(audio["bytes"]), _LONGEST_ROW_S)[0], None)
    return soxr.resample(to_float(np.asarray(audio["array"], np.float32)), audio["sampling_rate"], SAMPLE_RATE)


def _predictions(row: Mapping[str, Any], frames: list[Frame], interval_s: float) -> Iterator[dict[str, Any]]:
    """Each score is that of the last step heard whole by then."""
    times, scores = [frame.time for frame in frames], [0, *(frame.beliefs.p_end for frame in frames)]
    for index, span in enumerate(spans := row["silence_spans"]):
        if (length_s := span["end"] - span["start"]) < _SHORTEST_SPAN_S - _SLACK_S:
            continue
        for silence_s in [*np.arange(0, length_s - _SLACK_S, interval_s).tolist(), length_s]:
            yield {
                "id": row["id"],
                "span_index": index,
                "timestamp": span["start"] + silence_s,
                "silence_dur": round(silence_s, 9),
                "p_eot": scores[np.searchsorted(times, span["start"] + silence_s + _SLACK_S)],
                "label": span.get("label") or ("eot" if index == len(spans) - 1 else "hold"),
            }
