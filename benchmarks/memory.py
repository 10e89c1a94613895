"""The memory that a stream takes, and that a call of ten hours adds."""

import psutil

from turncue import Detector
from turncue.core.clock import STEP_SAMPLES
from turncue.evaluation.speed import call_like_audio

_STREAMS = 512


def main() -> None:
    process, detector, minute = psutil.Process(), Detector.load(), call_like_audio(60).reshape(-1, STEP_SAMPLES)
    with detector.stream() as stream:
        for hour in range(1, 11):
            events = sum(len(stream.push(step)) for _ in range(60) for step in minute)
            print(f"hour {hour}: {process.memory_info().rss / 1e6:.1f} MB, {events} events", flush=True)
    before, streams = process.memory_info().rss, [detector.stream() for _ in range(_STREAMS)]
    for step in minute[:100]:
        detector.push_many(streams, [step] * _STREAMS)
    print(f"{(process.memory_info().rss - before) / 1e6 / _STREAMS:.2f} MB for each of {_STREAMS} streams")


if __name__ == "__main__":
    main()
