"""Scripts and voices into dataset rows, whose speech spans are known by construction."""

import io
import re
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from random import Random

import numpy as np
import soundfile

from turncue.audio.effects import at_level
from turncue.audio.spans import LEVEL_FRAME_S, levels_db, merge, runs
from turncue.core.clock import SAMPLE_RATE, Samples, Span, to_samples
from turncue.corpus.schema import MIN_PAUSE_S, Audio, Label, Row, intervals
from turncue.corpus.synthesis.phrasebook import SPELLINGS
from turncue.corpus.synthesis.scripts import MIX, Script, draw
from turncue.corpus.synthesis.sounds import draw_sound
from turncue.corpus.synthesis.texts import Texts
from turncue.corpus.synthesis.voices import Voice, engine_of, load_voice

_MARGIN_S = 0.1
_SPEECH_RANGE_DB = 35
_SOUND_SHARE = 0.05
_INTENT_DELAY_S = 0.25
# About 18 kbit/s: small, and as lossy as most recorded corpora, so the codec tells a model nothing.
_OPUS_COMPRESSION = 0.952


def perform(script: Script, voice: Voice, rng: Random) -> tuple[Samples, list[Span], float | None]:
    """The audio, its speech spans, and when the words first show intent if that is late."""
    placed: list[tuple[int, Samples]] = []
    spans: list[Span] = []
    onsets, cursor = [], _MARGIN_S
    for phrase in script.phrases:
        audio = voice(phrase.text, rng)
        levels = levels_db(audio)
        spoken = runs(levels > levels.max() - _SPEECH_RANGE_DB, LEVEL_FRAME_S)
        onset, end = spoken[0][0], spoken[-1][1]
        kept_from = max(0.0, onset - _MARGIN_S)
        kept = audio[to_samples(kept_from) : to_samples(end + _MARGIN_S)]
        placed.append((to_samples(cursor - onset + kept_from), kept))
        spans += [(start + cursor - onset, stop + cursor - onset) for start, stop in spoken]
        onsets.append(cursor)
        cursor = spans[-1][1] + phrase.pause_s
    samples = np.zeros(to_samples(spans[-1][1] + 2 * _MARGIN_S), np.float32)
    for offset, audio in placed:
        samples[offset : offset + len(audio)] += audio
    intent_time = onsets[1] + _INTENT_DELAY_S if script.lead_in else None
    return at_level(samples, -26), merge(spans, 1.5 * MIN_PAUSE_S), intent_time


def _row(name: str, samples: Samples, **fields: object) -> Row:
    file = io.BytesIO()
    soundfile.write(file, samples, SAMPLE_RATE, format="OGG", subtype="OPUS", compression_level=_OPUS_COMPRESSION)
    audio = Audio(bytes=file.getvalue(), path=f"{name}.opus")
    known = {"id": name, "audio": audio, "duration": len(samples) / SAMPLE_RATE}
    return Row.model_validate(known | {"label_by": "rule", "label_how": "its script"} | fields)


def spoken_row(name: str, script: Script, voice_name: str, rng: Random) -> Row:
    samples, spans, intent_time = perform(script, load_voice(voice_name), rng)
    text = re.sub(r"\[\[.*?\]\]", lambda sound: SPELLINGS[sound[0]], " ".join(phrase.text for phrase in script.phrases))
    return _row(
        f"{script.kind}-{name}",
        samples,
        text=text,
        speech=intervals(spans),
        intent_time=intent_time,
        label=script.label,
        source=f"synthetic-{engine_of(voice_name)}-{script.kind.split('-')[0]}",
        speaker=Path(voice_name).stem,
        language="en",
    )


def synthesise(
    voice_names: Sequence[str], texts: Texts, seconds: float, seed: str, kinds: Sequence[str] = ()
) -> Iterator[Row]:
    """About `seconds` of turns in the given voices. Unless `kinds` are named, a few are sounds that are not speech."""
    rng = Random(seed)
    for number in count():
        if seconds <= 0:
            return
        name = f"{seed}-{number}"
        if not kinds and rng.random() < _SOUND_SHARE:
            sound = draw_sound(np.random.default_rng(rng.getrandbits(64)))
            row = _row(f"sound-{name}", sound, speech=[], label=Label.NOISE, language="zxx", source="synthetic-sound")
        else:
            script = draw(rng, texts.sentences, texts.call_turns, kinds or list(MIX))
            row = spoken_row(name, script, rng.choice(voice_names), rng)
        seconds -= row.duration
        yield row
