"""What the bot is doing, from the frames that come back up the pipeline, and a hold on its reply."""

import asyncio
from collections.abc import Iterator

from pipecat.frames import frames
from pipecat.processors.aggregators.llm_response_universal import LLMUserAggregator
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.transports.base_output import BaseOutputTransport

from turncue.integrations.floor import Floor

_REPLY_WITHIN_S = 8  # no frame says that a reply was empty
_INTERRUPTED_WITHIN_S = 1


class Bot:
    def __init__(self, floor: Floor) -> None:
        self.aggregator: LLMUserAggregator | None = None
        self.is_deaf = False  # the user is muted
        self._floor = floor
        self._handlers: list[tuple[FrameProcessor, str, object]] = []
        self._tools: set[str] = set()
        self._reply_due: asyncio.TimerHandle | None = None
        self._release_due: asyncio.TimerHandle | None = None
        self._may_begin = asyncio.Event()
        self._may_begin.set()
        self._is_speaking = self._has_spoken = False

    def attach(self, pipeline: FrameProcessor) -> None:
        processors = list(_within(pipeline))
        aggregators = [each for each in processors if isinstance(each, LLMUserAggregator)]
        if len(aggregators) == 1:  # of several, there is no telling which is this call's
            self.aggregator = aggregators[0]
            self._on(self.aggregator, "on_user_mute_started", lambda _: setattr(self, "is_deaf", True))
            self._on(self.aggregator, "on_user_mute_stopped", lambda _: setattr(self, "is_deaf", False))
        for output in (each for each in processors if isinstance(each, BaseOutputTransport)):
            self._on(output, "on_before_process_frame", self._before_output)
            self._on(output, "on_after_process_frame", self._after_output)

    def detach(self) -> None:
        self._expect_reply(False)
        self.release()
        while self._handlers:
            processor, name, handler = self._handlers.pop()
            processor.remove_event_handler(name, handler)

    def follow(self, frame: frames.Frame) -> None:
        match frame:
            case frames.BotStartedSpeakingFrame():
                self._is_speaking = self._has_spoken = True
                self._floor.agent_speaks(True)
                self._expect_reply(False)
            case frames.BotStoppedSpeakingFrame():
                self._is_speaking = False
                self._floor.agent_speaks(False)
            case frames.LLMContextAssistantTurnFrame():
                self._floor.agent_said(frame.text)
                if not self._has_spoken:  # it answers in text
                    self._expect_reply(False)
            case frames.FunctionCallInProgressFrame() if frame.cancel_on_interruption:
                self._tools.add(frame.tool_call_id)
                self._expect_reply(False)
            case frames.FunctionCallResultFrame() if not frame.properties or frame.properties.is_final:
                self._tools.discard(frame.tool_call_id)
                self._expect_reply(bool(frame.result) and (frame.properties or frame).run_llm is not False)
            case frames.FunctionCallCancelFrame():
                self._tools.discard(frame.tool_call_id)
                self._expect_reply(frame.run_llm)
            case frames.InterruptionFrame():
                self.was_interrupted()
            case frames.ErrorFrame():
                self._expect_reply(False)

    def was_asked(self) -> None:
        self._expect_reply(True)

    def was_interrupted(self) -> None:
        self._tools.clear()
        self._expect_reply(False)

    def hold(self) -> None:
        self._cancel_release()
        self._may_begin.clear()

    def release(self) -> None:
        self._cancel_release()
        self._may_begin.set()

    def release_once_interrupted(self) -> None:
        """The interruption is still on its way to the output, and what is held there must not play meanwhile."""
        self._release_due = asyncio.get_running_loop().call_later(_INTERRUPTED_WITHIN_S, self.release)

    def _cancel_release(self) -> None:
        if self._release_due:
            self._release_due.cancel()
        self._release_due = None

    def _on(self, processor: FrameProcessor, name: str, handler: object) -> None:
        processor.add_event_handler(name, handler)
        self._handlers.append((processor, name, handler))

    def _expect_reply(self, expects: bool) -> None:
        if self._reply_due:
            self._reply_due.cancel()
        loop = asyncio.get_running_loop()
        self._reply_due = loop.call_later(_REPLY_WITHIN_S, self._expect_reply, False) if expects else None
        self._floor.agent_is_busy(expects or bool(self._tools))

    async def _before_output(self, _: FrameProcessor, frame: frames.Frame) -> None:
        if isinstance(frame, frames.TTSStartedFrame | frames.TTSAudioRawFrame) and not self._is_speaking:
            await self._may_begin.wait()

    def _after_output(self, _: FrameProcessor, frame: frames.Frame) -> None:
        if self._release_due and isinstance(frame, frames.InterruptionFrame):
            self.release()


def _within(processor: FrameProcessor) -> Iterator[FrameProcessor]:
    yield processor
    for inner in processor.processors:
        yield from _within(inner)
