"""A model in this process, working through a replay buffer."""

from typing import Any

from turncue.streaming.aio.replay import Outputs, Step
from turncue.streaming.detector import Detector


class LocalSession:
    """`run` may take long, and belongs on a thread. Only one method may be running at a time."""

    def __init__(self, detector: Detector, first_step: int, options: dict[str, Any]) -> None:
        # If its task is cancelled, a step may still be running, so the stream is left for the collector to release.
        self._stream, self._first_step = detector.stream(**options), first_step

    @property
    def decided(self) -> int:
        return self._first_step + self._stream.steps

    @property
    def fed(self) -> int:
        return self.decided + self._stream.waiting_steps

    def doze(self, step: Step) -> Outputs:
        """Quick, since it never runs the network. A step that needs it is left for `run`."""
        step.feed_to(self._stream)
        return self._stream.doze()

    def run(self, steps: list[Step]) -> Outputs:
        outputs = self._advance()
        for step in steps:
            step.feed_to(self._stream)
            outputs += self._advance()
        return outputs

    def close(self, last: Step) -> Outputs:
        return self.run([last]) + self._stream.close()

    def _advance(self) -> Outputs:
        return self._stream.detector.advance([self._stream])[0] if self._stream.waiting_steps else []
