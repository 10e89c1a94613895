"""One live stream: what its client has sent, the models that hear it, and what is to be sent back.

Nothing here waits. Its streams are touched only between steps, when the batcher calls `prepare`.
"""

import asyncio
import time
import uuid
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from pydantic import ValidationError

from turncue import Event, Frame, Stream, TurncueError
from turncue.canary.proxy_metrics import ProxyMetrics
from turncue.canary.shadow import Shadow
from turncue.canary.statistics import Role
from turncue_flows.serving.capture import Recorder
from turncue_flows.serving.replica import protocol
from turncue_flows.serving.replica.metrics import Metrics
from turncue_flows.serving.replica.models import Model, Routing
from turncue_flows.serving.replica.sockets import Session
from turncue_flows.serving.replica.standby import Standby

_MESSAGES_PER_TICK = 64
_LINGER_S = 10  # for the client to read the last messages


@dataclass(eq=False)
class ModelRun:
    """One model on one call: the one that answers, or its shadow."""

    call: "Call"
    model: Model
    role: Role
    stream: Stream
    proxy_metrics: ProxyMetrics = field(default_factory=ProxyMetrics)
    failed: bool = False

    def __post_init__(self) -> None:
        # A cycle would keep an ended call, and its model, until one of the replica's rare full collections.
        self.call = weakref.proxy(self.call)


class Call(Session):
    def __init__(
        self,
        routing: Routing,
        options: protocol.StreamOptions,
        idle_s: float,
        metrics: Metrics,
        *,
        wake: Callable[["Call"], None],
        on_end: Callable[["Call"], None],
    ) -> None:
        settings = options.for_stream()
        self.runs = [ModelRun(self, model, role, model.detector.stream(**settings)) for model, role in routing.models]
        self.trial, self.answering = routing.trial, self.runs[0]
        self.id = options.call_id or protocol.MADE_UP_ID + uuid.uuid4().hex
        self.shadow = Shadow() if len(self.runs) > 1 else None
        self.recorder: Recorder | None = None
        self._standby = Standby(routing.standby, options) if routing.standby else None
        self._inbox: deque[bytes | str] = deque()
        self._idle_s, self._metrics, self._wake, self._on_end = idle_s, metrics, wake, on_end
        self._ended = False
        metrics.open_streams.labels(self.answering.model.name).inc()
        super().__init__(self.answering.model.name, call_id=self.id)

    @property
    def is_busy(self) -> bool:
        has_work = self._inbox or self.answering.stream.waiting_steps or (self._standby and self._standby.to_replay)
        return not self._ended and (self.is_ending or bool(has_work))

    def take(self, message: bytes | str) -> None:
        self._inbox.append(message)
        self.backlog_bytes += len(message)
        self._wake(self)

    def end(self, code: int, reason: str | None = None) -> None:
        """Drops whatever has not run yet."""
        if code == protocol.CLIENT_FAULT and not self.is_ending:
            self._metrics.client_errors.labels(self.answering.model.name).inc()
        if code == protocol.SERVER_FAULT and self.recorder:
            self.recorder.failed()
        super().end(code, reason)
        self._inbox.clear()
        self._wake(self)

    def prepare(self) -> list[ModelRun]:
        """Applies messages in their order until a step is ready, and returns those who are to take it."""
        stream = self.answering.stream
        if self._standby and self._standby.to_replay and not (self.is_ending or stream.waiting_steps):
            self._standby.replay_next(stream)
        for _ in range(_MESSAGES_PER_TICK):
            if not self._inbox or stream.waiting_steps:
                break
            self.backlog_bytes -= len(message := self._inbox.popleft())
            try:
                self._apply_audio(message) if isinstance(message, bytes) else self._apply_command(message)
            except (TurncueError, ValidationError) as error:
                self._metrics.client_errors.labels(self.answering.model.name).inc()
                self.say(protocol.error_message(error))
        if self.shadow:
            self.runs[1].stream.playback = self.shadow.playback(stream.playback)
        if self.is_ending and not self._ended:
            self._ended = True
            for run in self.runs:
                run.stream.abandon()
            self._metrics.open_streams.labels(self.answering.model.name).dec()
            self._on_end(self)
        return [one for one in self.runs if stream.waiting_steps and not (one.failed or self.is_ending)]

    def deliver(self, run: ModelRun, outputs: list[Event | Frame], steps: int) -> None:
        if self._standby:
            outputs = self._standby.merge(outputs, steps)
        answers, model = run is self.answering and not self.is_ending, run.model.name
        if answers and self.recorder:
            self.recorder.said(outputs, steps)
        for output in outputs:
            if isinstance(output, Event):
                mistakes = run.proxy_metrics.hear(output)
                if self.shadow:
                    self.shadow.hear(run.role, output)
                if answers:
                    self._metrics.count_event(model, output)
                    for mistake in mistakes:
                        self._metrics.mistakes[mistake].labels(model).inc()
            if answers:
                self.say(output.to_dict())

    def fail(self, run: ModelRun) -> None:
        run.failed = True
        self._metrics.model_failures.labels(run.model.name).inc()
        if run is not self.answering:
            return
        if self.recorder:
            self.recorder.failed()
        if self._standby and not self._standby.has_taken_over and not self.is_ending:
            self.answering = ModelRun(self, self._standby.champion, "champion", self._standby.take_over(run.stream))
            # Part of a call says nothing of how the champion does on whole ones.
            self.runs, self.trial = [self.answering], None
            self._metrics.open_streams.labels(run.model.name).dec()
            self._metrics.open_streams.labels(self.answering.model.name).inc()
        else:
            self.end(protocol.SERVER_FAULT, "the model failed on this stream; connect again")

    def _apply_audio(self, audio: bytes) -> None:
        if len(audio) > protocol.MAX_MESSAGE_BYTES:
            raise TurncueError(f"a message may have {protocol.MAX_MESSAGE_BYTES // 2**20} MB of audio")
        samples, partial_sample = self.answering.stream.decode(audio)
        for run in self.runs:
            if not run.failed:
                run.stream.keep(samples, partial_sample)
        if self._standby:
            self._standby.keep(samples, partial_sample, self.answering.stream)
        if self.recorder:
            try:
                self.recorder.add(samples, self.answering.stream.playback)
            except OSError:
                self.recorder = None
                self._metrics.capture_failures.inc()

    def _apply_command(self, text: str) -> None:
        if len(text) > protocol.MAX_COMMAND_CHARACTERS:
            raise TurncueError("a text message is a short command; send audio as binary messages")
        match command := protocol.COMMANDS.validate_json(text):
            case protocol.Playback():
                if self.recorder and command.active != self.answering.stream.playback:
                    self.recorder.commanded(playback=command.active)
                self.answering.stream.playback = command.active
            case protocol.Update():
                for run in self.runs:
                    run.stream.update(**command.changes())
                if self._standby:
                    self._standby.update(command.changes())
                if self.recorder:
                    self.recorder.commanded(update=command.changes())
            case protocol.Mark():
                self.say(command.model_dump())
            case protocol.Close():
                self.deliver(self.answering, self.answering.stream.close(), steps=0)
                if self.recorder:
                    self.recorder.was_closed = True
                self.end(protocol.DONE)

    async def _watch(self) -> None:
        """Ends an idle call, and gives up on a client that will not read its last messages."""
        while not self._ended:
            if (left_s := self._heard_at + self._idle_s - time.monotonic()) <= 0 and not self.is_busy:
                self.end(protocol.CLIENT_FAULT, f"nothing was sent for {self._idle_s:g} s")
            await asyncio.sleep(min(max(left_s, 0.1), _LINGER_S))
        await asyncio.sleep(_LINGER_S)
