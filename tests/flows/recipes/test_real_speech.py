import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile

from support.commands import json_lines, turncue
from support.listening import hear, of_type
from support.server import converse, served
from turncue.audio.pcm import to_int16

TRAINED_ON = {"librispeech_speakers", "common_voice_en", "wake_words"}


def coffee_orders(real_data):
    """Each order with three more seconds of silence, and a VAD's estimate of where its speech ends."""
    for row in pq.read_table(real_data / "speech/coffee_orders.parquet").to_pylist():
        yield (
            to_int16(np.pad(soundfile.read(io.BytesIO(row["audio"]["bytes"]))[0], (0, 48000))).tobytes(),
            row["speech_end"],
        )


def ended(events, speech_end):
    return any(event["time"] > speech_end and event["reason"] != "closed" for event in of_type(events, "turn_end"))


def test_the_bundled_model_ends_real_orders(detector, real_data):
    orders = list(coffee_orders(real_data))[::4]
    assert np.mean([ended(hear(detector, [audio]), speech_end) for audio, speech_end in orders]) >= 0.95


@pytest.mark.slow
def test_a_run_on_real_corpora_serves_orders_that_it_never_saw(real_data, tmp_path):
    corpora = [path for path in sorted(real_data.glob("speech/*.parquet")) if path.stem in TRAINED_ON] + [
        real_data / "noise"
    ]
    shorter = [
        "--set",
        "scenes.copies=1",
        "--set",
        "train.max_steps=100",
        "--set",
        "evaluate.max_dev_rows=300",
        "--set",
        "evaluate.max_test_rows=300",
    ]
    data = [part for path in corpora for part in ("--data", path)]
    run = json_lines(turncue("run", *data, *shorter, "--until", "register", "--json", cwd=tmp_path))[-1]
    orders = list(coffee_orders(real_data))
    with (
        served("--model", f"models:/turncue/{run['version']}", "--workdir", tmp_path / ".turncue") as (_, address),
        ThreadPoolExecutor(16) as pool,
    ):
        answers = list(pool.map(lambda order: converse(address, [order[0]]), orders))
    share = np.mean([ended(events, speech_end) for events, (_, speech_end) in zip(answers, orders, strict=True)])
    print(f"{run}\n{share:.1%} of {len(orders)} orders ended")
    assert {events[0]["model"] for events in answers} == {"models:/turncue/1"}
    assert share >= 0.95
