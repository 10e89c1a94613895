"""The manifests here are written by Lhotse itself."""

import lhotse
import numpy as np
import pytest
import soundfile
from lhotse import CutSet, Recording, RecordingSet, SupervisionSegment, SupervisionSet
from lhotse.supervision import AlignmentItem

from turncue.core.errors import TurncueError
from turncue.corpus.notices import BadRow
from turncue.corpus.readers.ingest import ingest
from turncue.corpus.readers.sources import find_batches
from turncue.corpus.rules import DataConfig


def ingested(*paths):
    return [row for batch in find_batches(paths) for row in ingest(batch, DataConfig())]


def write(folder, recordings, supervisions, name="corpus_{}_dev-clean.jsonl.gz"):
    RecordingSet.from_recordings(recordings).to_file(folder / name.format("recordings"))
    SupervisionSet.from_segments(supervisions).to_file(folder / name.format("supervisions"))
    return [folder / name.format(kind) for kind in ("recordings", "supervisions")]


@pytest.fixture
def read_aloud(tmp_path):
    audio = np.random.default_rng(0).uniform(-0.5, 0.5, 16000 * 6).astype(np.float32)
    soundfile.write(tmp_path / "long.flac", audio, 16000)
    words = [AlignmentItem("", 3, 0.2), AlignmentItem("你", 3.2, 0.3), AlignmentItem("好", 3.5, 0.5)]
    segments = [
        SupervisionSegment("a", "long", 0.5, 2, text="HELLO", language="English", speaker="7"),
        SupervisionSegment("b", "long", 3, 1.5, text="你好", language="Chinese", alignment={"word": words}),
    ]
    return audio, Recording.from_file(tmp_path / "long.flac"), segments


@pytest.mark.parametrize("given", ["recordings", "supervisions", "both", "folder", "cuts", "trimmed cuts"])
def test_every_way_of_naming_a_corpus_gives_its_rows_once(read_aloud, tmp_path, given):
    audio, recording, segments = read_aloud
    files = write(tmp_path, [recording], segments)
    if "cuts" in given:
        cuts = CutSet.from_manifests(*map(lhotse.load_manifest, files)).resample(8000)
        (cuts.trim_to_supervisions() if "trimmed" in given else cuts).to_file(tmp_path / "corpus_cuts_dev.jsonl")
    first, second = ingested(
        *{"recordings": files[:1], "supervisions": files[1:], "both": files}.get(given, [tmp_path])
    )
    assert (first.text, first.language, first.speaker, first.source, first.split) == (
        "HELLO",
        "en",
        "7",
        "corpus",
        "dev",
    )
    assert (second.language, second.recording) == ("zh", "long")
    np.testing.assert_allclose([(word.start, word.end) for word in second.words], [(0.2, 0.5), (0.5, 1)])
    np.testing.assert_allclose(second.samples(), audio[48000:72000], atol=1e-4)


def test_a_conversation_gives_turns_rather_than_segments(tmp_path):
    sides = np.random.default_rng(0).uniform(-1, 1, (8000 * 16, 2)) * [0.5, 0.05]
    soundfile.write(tmp_path / "call.sph", sides, 8000, "ULAW", format="NIST")
    sources = [lhotse.AudioSource("file", [0, 1], str(tmp_path / "call.sph"))]
    said = [
        (0, 0, 3, "so we drove up"),
        (1, 2.6, 1.3, "uh-huh"),
        (0, 3.6, 3, "and [noise] it rained"),
        (1, 7, 8, "that is what happened to us too"),
        (0, 9, 1.4, "oh really"),
        (0, 12, 1, "[laughter]"),
    ]
    segments = [SupervisionSegment(f"s{at}", "call", at, length, side, text) for side, at, length, text in said]
    rows = ingested(*write(tmp_path, [Recording("call", sources, 8000, len(sides), 16)], segments))
    assert {(row.text, row.label, row.samples().std() > 0.1) for row in rows} == {
        ("so we drove up and it rained", "complete", True),
        ("oh really", "backchannel", True),
        ("uh-huh", "backchannel", False),
        ("that is what happened to us too", "holds", False),
    }


def test_a_command_is_never_run_and_each_bad_row_gives_its_cause(read_aloud, tmp_path):
    _, recording, segments = read_aloud
    piped = Recording("piped", [lhotse.AudioSource("command", [0], f"touch {tmp_path}/ran")], 16000, 16000, 1)
    faster = recording.perturb_speed(1.1)
    others = [SupervisionSegment(name, name, 0, 1) for name in ("piped", faster.id, "absent")]
    others.append(SupervisionSegment("no start", "long", float("nan"), 1))
    rows = ingested(*write(tmp_path, [recording, piped, faster], segments + others))
    causes = " ".join(row.cause for row in rows if isinstance(row, BadRow))
    assert len(rows) == 6
    assert all(cause in causes for cause in ("is a command", "finite", "Speed transform", "recording absent is not in"))
    assert not (tmp_path / "ran").exists()


def test_missing_or_damaged_manifests_are_named(read_aloud, tmp_path):
    recordings, supervisions = write(tmp_path, [read_aloud[1]], read_aloud[2])
    recordings.write_bytes(recordings.read_bytes()[:-9])
    with pytest.raises(TurncueError, match=f"{recordings.name} is damaged"):
        find_batches([supervisions])
    recordings.unlink()
    with pytest.raises(TurncueError, match=f"no {recordings.name} beside"):
        find_batches([supervisions])


@pytest.mark.parametrize(
    "said",
    [
        ("我们昨天开车去了山里", "嗯嗯", "我们那天也是这样的"),
        ("昨日は山へ行きました", "そうですね", "私たちも同じでしたよ"),
    ],
)
def test_a_conversation_without_spaces_has_turn_ends_too(tmp_path, said):
    soundfile.write(tmp_path / "call.wav", np.random.default_rng(0).uniform(-0.5, 0.5, (8000 * 12, 2)), 8000)
    timed = [(0, 6, 0), (2, 0.6, 1), (6.5, 5, 1)]
    segments = [SupervisionSegment(text, "call", *times, text) for times, text in zip(timed, said, strict=True)]
    rows = ingested(*write(tmp_path, [Recording.from_file(tmp_path / "call.wav")], segments))
    assert [(row.text, row.label) for row in rows] == list(zip(said, ("complete", "backchannel", "holds"), strict=True))
