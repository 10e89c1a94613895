"""Users' records into validated rows, with the cause for each that cannot be one."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path

from pydantic import ValidationError

from turncue.audio.files import mono
from turncue.core.clock import SAMPLE_RATE, Samples, Span, to_samples
from turncue.core.errors import TurncueError, describe
from turncue.corpus.forgotten import identity_of_capture, keys_of
from turncue.corpus.labelling import calls
from turncue.corpus.labelling.vad import speech_spans
from turncue.corpus.notices import BadRow, one_line
from turncue.corpus.readers import cells
from turncue.corpus.readers.batches import Batch, Record
from turncue.corpus.readers.columns import Fields
from turncue.corpus.readers.recordings import Call, Recording, audio_of
from turncue.corpus.readers.sides import HOW_TO_SET
from turncue.corpus.rules import DataConfig
from turncue.corpus.schema import MAX_CLIP_S, TIME_SLACK_S, Label, Row, flac_audio, intervals

_MIN_CLIP_S = 0.02
_DESCRIBES_A_CLIP = frozenset({"speech", "words", "silence_spans", "text"})
# What a tally counts. Each is printed after its count.
_CALL_TURNS = "turns are from calls, with the user on channel {}"
_CAPTURED_TURNS = "turns are from captured calls"
_FLAWED = "flawed recording is read: {}: {}"
_SILENT_USERS = "calls are left out, as one side never has the floor"
_FORGOTTEN = "recordings or rows are left out, as their caller or call is forgotten"
_BRIEF_OVERLAPS = "brief sounds over the agent are left out, as only turncue's own decision could label them"

OverlapFilter = Callable[[Row], bool] | None


def ingest(
    batch: Batch, config: DataConfig, tally: Counter[str] | None = None, keeps_overlap: OverlapFilter = None
) -> Iterator[Row | BadRow]:
    """`tally` counts what the person who gave the data should hear of, other than bad rows.

    A brief overlap that no rule can label becomes a row only if `keeps_overlap` says so.
    """
    tally = Counter() if tally is None else tally
    for audio, records in groupby(batch.records(), lambda record: audio_of(record, batch.folder)):
        name = _name_of(audio, batch.folder)
        if isinstance(recording := decoded(audio, name), str):
            yield from (BadRow(record.origin, recording) for record in records)
            continue
        if recording.flaws:
            tally[one_line(_FLAWED.format(name or batch.path.name, recording.flaws[0]))] += 1
        for record in records:
            try:
                yield from list(_rows(record, recording, batch, config, tally, keeps_overlap))
            except TurncueError as error:
                yield BadRow(record.origin, str(error))
            except ValidationError as error:
                yield BadRow(record.origin, describe(error))


def decoded(audio: Path | bytes | str, name: str | None) -> Recording | str:
    """The recording, or the reason why there is none."""
    try:
        return audio if isinstance(audio, str) else Recording(audio)
    except TurncueError as error:
        return f"{name or 'audio'}: {error}"


def _name_of(audio: object, folder: Path) -> str | None:
    if not isinstance(audio, Path):
        return None
    return (audio.relative_to(folder) if audio.is_relative_to(folder) else audio).as_posix()


def _rows(
    record: Record,
    recording: Recording,
    batch: Batch,
    config: DataConfig,
    tally: Counter[str],
    keeps_overlap: OverlapFilter,
) -> Iterator[Row]:
    fields = cells.cleaned(record.fields)
    # Other corpora use `source` for other things, so it counts only in rows that turncue wrote.
    source = str(fields.get("source", batch.source)) if "label_by" in fields else batch.source
    labelled = cells.label(fields, config.rule(source).role)
    common = {"source": source} | _identity(record, fields, recording.file, batch)
    if recording.capture and recording.capture.live:
        common |= identity_of_capture(recording.capture.live, common["recording"])
    if batch.forgotten and batch.forgotten & keys_of(common):
        tally[_FORGOTTEN] += 1
        return
    common |= {"language": cells.language(fields), "sample_rate": cells.whole(fields, "sample_rate") or recording.rate}
    start, end = _wanted_part(fields, recording.duration)
    is_described = bool(labelled or _DESCRIBES_A_CLIP & fields.keys())
    is_captured = recording.capture is not None

    channel, call = cells.whole(fields, "channel"), None
    if labelled.get("label", Label.COMPLETE).is_speech and (channel is None or not is_described):
        side = config.user_channel_of(source) if batch.user_channel is None else batch.user_channel
        channel = _user_channel(recording, side, is_described) if channel is None else channel
        call = recording.call(channel or 0)
    samples = mono(recording.channels[:, to_samples(start) : to_samples(end)], channel)
    call = call and call.between(start, end)

    if not is_described and call and call.playback:
        ran_turncue = is_captured or config.rule(source).agent_ran_turncue
        rows = list(_call_rows(samples, call, common, ran_turncue, tally, keeps_overlap))
        tally[_CAPTURED_TURNS if is_captured else _CALL_TURNS.format(channel)] += len(rows)
        yield from rows
        return
    if not is_described and not call and (is_captured or _only_the_agent_speaks(recording, channel, fields)):
        # This leaves nothing to learn, and is no fault in the data.
        tally[_SILENT_USERS] += 1
        return
    if call and not labelled and "silence_spans" not in fields and len(list(calls.turns_of(*call))) > 1:
        raise TurncueError("is a call with several turns; give each a row with start and end, or give no text")
    if call and not is_captured:
        tally[_CALL_TURNS.format(channel)] += 1
    clip = _clip(samples)
    labelled = labelled or cells.label_of_folder(recording.file, batch.folder)
    yield Row.model_validate(common | clip | _times(fields, samples, call) | labelled)


def _identity(record: Record, fields: Fields, file: Path | None, batch: Batch) -> Fields:
    known = {"id": record.name, "recording": _name_of(file, batch.folder), "split": cells.split(fields) or batch.split}
    known |= {name: cells.text(fields, name) for name in ("id", "text", "speaker", "recording") if name in fields}
    if record.origin in batch.new_ids:
        # The id that it was given still decides its split.
        known |= {"id": batch.new_ids[record.origin], "recording": known["recording"] or known["id"]}
    return known


def _user_channel(recording: Recording, side: int | None, is_described: bool) -> int | None:
    """None where the channels are to be mixed."""
    if recording.has_two_sides and side is None:
        raise TurncueError(f"is a two-channel call, and the user's channel is not known. {HOW_TO_SET}")
    return side if recording.has_two_sides or (recording.speech and not is_described) else None


def _only_the_agent_speaks(recording: Recording, channel: int | None, fields: Fields) -> bool:
    if "channel" in fields or channel is None or not recording.speech:
        return False
    return bool(recording.speech[1 - channel])


def _wanted_part(fields: Fields, length_s: float) -> Span:
    start, end = cells.number(fields, "start"), cells.number(fields, "end")
    if start is not None and end is None and (duration := cells.number(fields, "duration")):
        end = start + duration
    start = start or 0
    if end is not None and end <= start:
        raise TurncueError(f"end {end:g} is not after start {start:g}")
    if start >= length_s or (end or 0) > length_s + TIME_SLACK_S:
        raise TurncueError(f"its times lie outside the audio, which lasts {length_s:.2f} s")
    return start, min(end or length_s, length_s)


def _times(fields: Fields, samples: Samples, call: Call | None) -> Fields:
    times = {name: cells.listing(fields, name) for name in ("words", "speech", "playback")}
    if call and call.playback and times["playback"] is None:
        times["playback"] = intervals(call.playback)
    if "silence_spans" in fields:
        times |= cells.from_silences(fields, len(samples) / SAMPLE_RATE)
    elif "pause_start" in fields and times["speech"] and (heard := speech_spans(samples)):
        # A list of pauses does not say where the speech before the first of them began.
        (start, end), *later = times["speech"]
        times["speech"] = [(heard[0][0] if start < heard[0][0] < end else start, end), *later]
    return times | {"intent_time": cells.number(fields, "intent_time")}


def _clip(samples: Samples) -> Fields:
    duration = len(samples) / SAMPLE_RATE
    if duration < _MIN_CLIP_S:
        raise TurncueError(f"shorter than {_MIN_CLIP_S} s")
    if duration > MAX_CLIP_S:
        raise TurncueError(
            f"a turn of over {MAX_CLIP_S} s; give its turns as rows with start and end, or each side on its own channel"
        )
    return {"audio": flac_audio(samples), "duration": duration}


def _call_rows(
    user: Samples, call: Call, common: Fields, ran_turncue: bool, tally: Counter[str], keeps_overlap: OverlapFilter
) -> Iterator[Row]:
    """One row for each of the user's turns, holding none of the user's other speech."""
    turns = list(calls.turns_by_the_caller(*call) if ran_turncue else calls.turns_of(*call))

    def row_of(turn: calls.CallTurn) -> Row:
        onset, finish = turn.spans[0][0], turn.spans[-1][1]
        first = max([0, onset - calls.BEFORE_TURN_S, *(end for _, end in call.spoken if end <= onset)])
        later = [start for start, _ in call.spoken if start >= finish]
        last = min([len(user) / SAMPLE_RATE, finish + calls.AFTER_TURN_S, *later])
        speech, playback = map(intervals, Call(turn.spans, call.playback).between(first, last))
        named = {"id": f"{common['id']}@{onset:.2f}", "recording": common["recording"] or common["id"]}
        clip = _clip(user[to_samples(first) : to_samples(last)])
        return Row.model_validate(common | named | clip | {"speech": speech, "playback": playback} | turn.labelled)

    yield from map(row_of, turns)
    for overlap in calls.undecided_overlaps(call.spoken, turns):
        if keeps_overlap and keeps_overlap(row := row_of(overlap)):
            yield row
        else:
            tally[_BRIEF_OVERLAPS] += len(overlap.spans)
