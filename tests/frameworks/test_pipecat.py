import asyncio
import time
from contextlib import asynccontextmanager

import pipecat_bot
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pipecat.audio.vad.silero import SileroVADAnalyzer
from pipecat.frames import frames
from pipecat.observers.base_observer import BaseObserver
from pipecat.turns.user_stop import TurnAnalyzerUserTurnStopStrategy
from pipecat.turns.user_turn_strategies import UserTurnStrategies
from pipecat.utils.base_object import BaseObject

import in_pipecat
import pipecat_scenes
import scenes
from in_pipecat import Scenes, given
from pipecat_scenes import ask, is_answered_once
from pipecat_services import openai_segmented, recognised_by
from runner import check, chosen, each_of, play_all
from scenes import GROUPS, dictate
from turncue import Detector, TurncueError
from turncue.integrations.pipecat import TurncueAnalyzer, TurncueFrame, TurncueMetricsData
from turncue.streaming.detector import bundled_detector
from vendors import Vendors

OWN = Scenes()  # of what only turncue has


class Watcher(BaseObserver):
    def __init__(self, call):
        super().__init__(observe_every_push=False)
        self._frames = []
        call.bot.worker.add_observer(self)

    async def on_push_frame(self, data):
        if data.source.name.startswith("LLMUserAggregator") and data.direction.name == "DOWNSTREAM":
            self._frames.append(data.frame)

    def saw(self, kind):
        return [frame for frame in self._frames if isinstance(frame, kind)]

    def metrics(self):
        data = (each for frame in self.saw(frames.MetricsFrame) for each in frame.data)
        return [each for each in data if isinstance(each, TurncueMetricsData)]


@OWN.add(given(worker=lambda: {"enable_tracing": True}))
async def the_app_hears_of_each_decision(call):
    spans, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    trace.set_tracer_provider(provider)
    watcher, decisions, backchannels = Watcher(call), [], []
    call.bot.turns.event_handler("on_decision")(lambda _, event, text: decisions.append((event.type, text)))
    call.bot.user.add_event_handler("on_user_backchannel", lambda _, message: backchannels.append(message.content))
    await call.get_it_talking()
    await call.say("feedback-3", 1.2)
    await call.until(lambda: backchannels and len(watcher.metrics()) == 2)
    assert backchannels == ["Right."]
    assert decisions == [("turn_end", "Yes."), ("backchannel", "Right.")]
    assert [(frame.event.type, frame.text) for frame in watcher.saw(TurncueFrame)] == decisions
    assert [(each.is_complete, each.probability > 0.5) for each in watcher.metrics()] == [(True, True), (False, True)]
    traced = [span.attributes["turncue.type"] for span in spans.get_finished_spans() if span.name == "turncue"]
    assert traced == ["turn_end", "backchannel"]


async def wait_for_a_number(call, groups):
    """In seconds of audio, so a busy machine does not count."""
    ends = []
    call.bot.turns.event_handler("on_decision")(lambda _, event, text: ends.append(event))
    await dictate(call, groups)
    await call.until(lambda: ends and call.replies)
    assert len(ends) == 1
    return ends[0].time - ends[0].end


@OWN.add()
async def a_whole_number_does_not_wait(call):
    await ask(call, "What's your phone number?")
    assert await wait_for_a_number(call, scenes.in_numerals()) < 1.5


@OWN.add()
async def the_app_overrides_the_automatic_expect(call):
    await ask(call, "What's your card number?")
    call.bot.turns.update(expect=None)
    assert await wait_for_a_number(call, ["finished-1"]) < 1.5


@OWN.add(given(auto_expect=lambda: False))
async def the_automatic_expect_is_switched_off(call):
    await ask(call, "What's your card number?")
    assert await wait_for_a_number(call, ["finished-1"]) < 1.5


@OWN.add()
async def settings_change_in_mid_call(call):
    await ask(call, "Go on.")
    with pytest.raises(TurncueError, match="eagerness"):
        call.bot.turns.update(eagerness="fast")
    call.bot.turns.update(min_silence_s=2.2, timeout_s=4)
    assert await wait_for_a_number(call, GROUPS) > 2


@asynccontextmanager
async def slow_detector(call):
    class Slow(Detector):
        def __init__(self):
            vars(self).update(vars(Detector.load()))

        def advance(self, *args, **options):
            time.sleep(0.5 if call.is_slow else 0)
            call.is_slow = False
            return super().advance(*args, **options)

    call.url, call.is_slow = Slow(), False
    yield {}


@OWN.add(slow_detector)
async def a_yes_that_the_detector_finds_late_is_taken_once(call):
    await call.wait(1)
    call.is_slow = True
    text = await call.say("answer-0", 0)
    await is_answered_once(call, text)
    await call.wait(3)
    assert call.asked == [[text]]


@OWN.add(given(params=lambda: {"vad_analyzer": SileroVADAnalyzer()}))
async def a_vad_that_the_app_kept_is_not_doubled(call):
    watcher = Watcher(call)
    await is_answered_once(call, await call.say("finished-0"))
    assert len(watcher.saw(frames.VADUserStoppedSpeakingFrame)) == 1


def with_analyzer(call, keeps_silero=False):
    analyzer = TurncueAnalyzer()
    strategies = UserTurnStrategies(stop=[TurnAnalyzerUserTurnStopStrategy(turn_analyzer=analyzer)])
    return {"user_turn_strategies": strategies, "vad_analyzer": SileroVADAnalyzer() if keeps_silero else analyzer.vad}


@asynccontextmanager
async def analyzer_and_segmented_stt(call):
    async with recognised_by(openai_segmented)(call) as options:
        yield options | {"turns": with_analyzer}


hesitation = scenes.a_pause_does_not_end_the_turn_and_its_end_does
OWN.add(given(turns=lambda: with_analyzer, keeps_silero=lambda: True), "the_analyzer_beside_silero")(hesitation)
OWN.add(given(turns=lambda: with_analyzer), "the_analyzer_as_its_own_vad")(hesitation)
OWN.add(analyzer_and_segmented_stt, "the_analyzers_vad_feeds_a_recogniser")(pipecat_scenes.every_word_is_transcribed)

ALL = [*pipecat_scenes.SCENES, *OWN]


@pytest.fixture(scope="module")
def outcomes(request):
    return play_all(chosen(request), at_once=18)


@each_of(ALL)
def test_scene(outcomes, scene):
    check(outcomes, scene)


class Transport(BaseObject):
    def __init__(self, call):
        super().__init__()
        self.microphone, self.speaker = in_pipecat.Through(), in_pipecat.Speaker(call)
        self.input, self.output = lambda: self.microphone, lambda: self.speaker
        self.microphone.add_event_handler("on_after_process_frame", self._connect)
        self._register_event_handler("on_client_connected")
        self._register_event_handler("on_client_disconnected")

    async def _connect(self, _, frame):
        if isinstance(frame, frames.StartFrame):
            await self._call_event_handler("on_client_connected", None)


def test_the_example_takes_a_dictated_number_and_calls_its_tool(monkeypatch):
    async def phone():
        call, vendors = scenes.Call(), Vendors([*GROUPS, "answer-2"])
        transport = Transport(call)
        async with asyncio.timeout(90), vendors.running() as host:
            monkeypatch.setenv("OPENAI_BASE_URL", f"http://{host}/v1")
            monkeypatch.setenv("OPENAI_API_KEY", "key")
            bot = asyncio.create_task(pipecat_bot.run_bot(transport))
            async with in_pipecat.microphone_of(call, transport.microphone):
                await call.until(lambda: call.is_speaking)
                await call.until(lambda: not call.is_speaking)
                await call.wait(0.5)
                await dictate(call, transcript_after_s=None)
                await call.until(lambda: "4152269018" in vendors.tool_calls)
                await call.wait(1.5)
                await call.say("answer-2", None)
                await call.until(lambda: "Friday" in vendors.spoken[-1])
            await transport._call_event_handler("on_client_disconnected", None)
            await bot
        return vendors.spoken[-1], len(vendors.tool_results)

    bundled_detector()
    assert asyncio.run(phone()) == ('"The order ships on Friday."', 1)
