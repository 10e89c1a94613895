"""The CPU that `push` takes on whole calls, by sample rate and chunk size, beside Silero with Smart Turn at 16 kHz."""

import time
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import soxr
import typer

from turncue import Detector
from turncue.audio.pcm import to_int16
from turncue.core.clock import SAMPLE_RATE
from turncue.evaluation.baselines.silero_smart_turn import SileroSmartTurn
from turncue.evaluation.speed import first_calls


def cpu_s(push: Callable[[Any], object], chunks: list[Any]) -> float:
    started = time.process_time()
    for chunk in chunks:
        push(chunk)
    return time.process_time() - started


def main(audio: list[Path], seconds: float = 600) -> None:
    detector, calls = Detector.load(), np.concatenate(first_calls(audio, seconds, None))
    theirs = cpu_s(SileroSmartTurn(with_volume=False).stream().push, list(calls.reshape(-1, SAMPLE_RATE // 50)))
    for rate, chunk_ms in product((8000, 16000, 48000), (10, 20)):
        chunks = to_int16(soxr.resample(calls, SAMPLE_RATE, rate)).reshape(-1, rate * chunk_ms // 1000)
        ours = cpu_s(detector.stream(rate).push, [chunk.tobytes() for chunk in chunks])
        print(
            f"{rate} Hz, {chunk_ms} ms: {1000 * ours * SAMPLE_RATE / len(calls):.2f} ms a second, {ours / theirs:.2f}"
        )


if __name__ == "__main__":
    typer.run(main)
