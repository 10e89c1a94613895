"""LiveKit calls about what the app is told, through events, metrics and traces."""

import json
import time

import numpy as np
import pytest
import soxr
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from in_livekit import Scenes, heard, running, said, settled
from scenes import clip

SCENES = Scenes()
SPANS = InMemorySpanExporter()


def from_across_the_room(name):
    samples = clip(name)[0]
    room = np.random.default_rng(0).standard_normal(8000) * np.geomspace(1, 0.001, 8000)
    far = soxr.resample(soxr.resample(np.convolve(samples, room), 16000, 6000), 6000, 16000)
    return 0.1 * far * samples.std() / far.std()


@SCENES.add
async def the_app_hears_of_a_yes_that_ended_before_the_question_did(call):
    async with running(call, aec_warmup_duration=None) as session:
        sounds, call.speaking_s = heard(session, "user_sound_judged"), 3
        question = session.say("Shall I book it for Friday at nine?")
        await call.until(lambda: call.is_speaking)
        await call.wait(1.3)
        await call.say("answer-0")
        await call.until(lambda: question.done() and sounds)
        assert [sound.transcript for sound in sounds] == ["Yes."]


@SCENES.add
async def the_app_hears_of_a_rejection(call):
    async with running(call) as session:
        sounds = heard(session, "user_sound_judged")
        await call.get_it_talking()
        await call.play(from_across_the_room("sentences-0"))
        call.transcripts.put_nowait("The boiler stopped.")
        await call.until(lambda: len(sounds) > 1)
        assert (sounds[1].verdict, sounds[1].reason) == ("turn_rejected", "not_addressed")
        assert (call.stopped, said(session, "user")) == (0, ["Yes."])


@SCENES.add
async def livekit_measures_the_true_wait(call):
    async with running(call) as session:
        metrics = heard(session, "metrics_collected")
        await call.wait(1)
        text = await call.say("finished-1", None)
        ended_at = time.time()
        await call.wait(1.5)
        call.transcripts.put_nowait(text)
        waited_s = time.time() - ended_at
        await settled(call)
        (ours,) = [event.metrics for event in metrics if event.metrics.type == "eou_metrics"]
        question, answer = session.history.messages()
        assert question.metrics["stopped_speaking_at"] == pytest.approx(ended_at, abs=0.5)
        assert ours.transcription_delay == pytest.approx(waited_s, abs=0.5)
        assert ours.transcription_delay <= ours.end_of_utterance_delay <= answer.metrics["e2e_latency"]


@SCENES.add
async def backchannels_and_interruptions_reach_events_metrics_and_traces(call):
    async with running(call) as session:
        sounds, overlaps = heard(session, "user_sound_judged"), heard(session, "overlapping_speech")
        metrics = heard(session, "metrics_collected")
        await call.get_it_talking()
        await call.say("feedback-2", None)
        call.transcripts.put_nowait("Uh-huh, yep.")
        await call.until(lambda: overlaps)
        objection = await call.say("objection-0")
        await call.until(lambda: len(call.replies) == 2)
    verdicts = [(sound.verdict, sound.transcript) for sound in sounds]
    assert verdicts == [("turn_end", "Yes."), ("backchannel", "Uh-huh, yep."), ("turn_end", objection)]
    assert [(event.is_interruption, event.transcript) for event in overlaps] == [(False, "Uh-huh, yep."), (True, "")]
    assert json.dumps([event.model_dump() for event in sounds + overlaps])  # as the session's report does
    counts = [event.metrics for event in metrics if event.metrics.type == "interruption_metrics"]
    assert [(count.num_backchannels, count.num_interruptions) for count in counts] == [(1, 0), (1, 1)]
    spans = SPANS.get_finished_spans()
    (span,) = [span for span in spans if span.attributes.get("lk.pii.user_transcript") == "Uh-huh, yep."]
    assert (span.name, span.attributes["turncue.probability"]) == ("turncue_backchannel", sounds[1].probability)
    assert [other.name for other in spans if other.context.span_id == span.parent.span_id] == ["agent_session"]
