"""What an encoder keeps of how turns end: python benchmarks/encoder_probe.py SPEECH CALLERS CACHE ENCODER...

A small GRU learns, from an encoder's frozen features of the last seconds before a pause, whether the turn ended there.
SPEECH holds the read corpora, and CALLERS is the output of caller_corpora.py. An ENCODER is a bundle's folder, or the
name of a Whisper model, which hears each clip whole. CACHE is a file that keeps the pauses. No test row is used.
"""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from scipy.stats import mannwhitneyu
from torch import Tensor, nn

from turncue.audio.effects import room_tone, with_silence_until
from turncue.audio.pcm import to_float, to_int16
from turncue.core.clock import STEP_SAMPLES, to_samples
from turncue.corpus.labelling.rows import LabelConfig, label
from turncue.corpus.schema import Label, Row, read_rows
from turncue.pretrained.log_mel import LogMel
from turncue.pretrained.smart_turn import SCORE_POINT_S
from turncue.pretrained.whisper import whisper_layers
from turncue.turnfsm.model.pretrained import load_whisper_encoder
from turncue.turnfsm.weights import load_model

Encoder = Callable[[Tensor], Tensor]  # from mels to two frames for each step

_CALLERS = ("getgoing", "phone_sentences", "dictation")
_READ_FOR_TRAINING, _LEFT_OUT = ("common_voice_en", "common_voice_multilingual"), ("speechocean762", "an4")
_HEARD_STEPS, _PROBED_STEPS = 40, 20
_MOST_OF_A_KIND, _BATCH = 600, 32
_SEEDS, _EPOCHS, _UNITS = 3, 6, 64


def _read_rows(table: Path, split: str) -> Iterator[Row]:
    """The train rows of the corpora that are left out of training are their dev rows."""
    for record in pq.read_table(table).to_pylist():
        if record.get("split", "train") == "train":
            known = {name: record[name] for name in ("id", "audio", "duration")}
            given = Row(**known, source=table.stem, label=Label.COMPLETE, split=split)
            if isinstance(row := label(given, LabelConfig()), Row):
                yield row


def _before_pause(row: Row, end: float, rng: np.random.Generator) -> bytes:
    heard = with_silence_until(rng, row.samples(), end + SCORE_POINT_S)[: to_samples(end + SCORE_POINT_S)]
    size = _HEARD_STEPS * STEP_SAMPLES
    return to_int16(np.concatenate([room_tone(rng, heard, size), heard])[-size:]).tobytes()


def _pauses(rows: list[Row]) -> Iterator[dict[str, object]]:
    """Ends are thinned to the number of holds, so that the sound of a corpus does not give the answer."""
    holds = [
        (row, end)
        for row in rows
        for (_, end), (resume, _) in zip(row.spans, row.spans[1:], strict=False)
        if resume - end >= SCORE_POINT_S
    ]
    ends, rng = [(row, row.spans[-1][1]) for row in rows], np.random.default_rng(0)
    count = min(_MOST_OF_A_KIND, max(len(holds), 150))
    for is_end, found in ((False, holds), (True, ends)):
        for row, end in Random(0).sample(found, min(count, len(found))):
            yield {"source": row.source, "split": row.split, "is_end": is_end, "audio": _before_pause(row, end, rng)}


def collect_pauses(speech: Path, callers: Path) -> pa.Table:
    groups = [
        [row for row in read_rows(callers / f"{name}.parquet") if row.split == split]
        for name in _CALLERS
        for split in ("train", "dev")
    ]
    groups += [list(_read_rows(speech / f"{name}.parquet", "train")) for name in _READ_FOR_TRAINING]
    groups += [list(_read_rows(speech / f"{name}.parquet", "dev")) for name in _LEFT_OUT]
    return pa.Table.from_pylist([pause for rows in groups for pause in _pauses(rows)])


def open_encoder(name: str) -> Encoder:
    if Path(name).is_dir():
        return load_model(Path(name)).encoder
    whisper = load_whisper_encoder(name)

    def middle_and_last(mels: Tensor) -> Tensor:
        layers = list(whisper_layers(whisper, mels))
        states = [nn.functional.layer_norm(one, one.shape[-1:]) for one in (layers[len(layers) // 2], layers[-1])]
        return torch.cat(states, dim=-1).unflatten(1, (-1, 2)).mean(2)

    return middle_and_last


@torch.no_grad()
def features_of(pauses: pa.Table, encoder: Encoder) -> Tensor:
    """(pauses, steps, width), standardised."""
    log_mel, found = LogMel(), []
    for batch in pauses.to_batches(_BATCH):
        audio = np.stack([to_float(np.frombuffer(clip, np.int16)) for clip in batch["audio"].to_pylist()])
        steps = encoder(log_mel(torch.from_numpy(audio))).unflatten(1, (-1, 2)).mean(2)
        found.append(steps[:, -_PROBED_STEPS:].clone())
    features = torch.cat(found)
    return features.sub_(features.mean((0, 1))).div_(features.std((0, 1)) + 1e-6)


class Probe(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.narrow = nn.Sequential(nn.Linear(width, _UNITS), nn.GELU())
        self.gru, self.head = nn.GRU(_UNITS, _UNITS, batch_first=True), nn.Linear(_UNITS, 1)

    def forward(self, features: Tensor) -> Tensor:
        kept = nn.functional.dropout(torch.ones_like(features[:, :1]), 0.3, self.training)
        return self.head(self.gru(self.narrow(features * kept))[1][0])[:, 0]


def fitted_probe(features: Tensor, targets: Tensor, seed: int) -> Probe:
    torch.manual_seed(seed)
    probe = Probe(features.shape[-1])
    batches = [batch for _ in range(_EPOCHS) for batch in torch.randperm(len(features)).split(_BATCH)]
    optimiser = torch.optim.AdamW(probe.parameters(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3, len(batches))
    for batch in batches:
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(probe(features[batch]), targets[batch]).backward()
        optimiser.step()
        schedule.step()
    return probe.eval()


def auc_by_source(pauses: pa.Table, scores: np.ndarray) -> dict[str, float]:
    sources, ends = np.array(pauses["source"].to_pylist()), pauses["is_end"].to_numpy()
    pairs = {name: [scores[(sources == name) & (ends == is_end)] for is_end in (True, False)] for name in set(sources)}
    return {name: mannwhitneyu(*pair).statistic / len(pair[0]) / len(pair[1]) for name, pair in pairs.items()}


def probe_aucs(pauses: pa.Table, features: Tensor) -> dict[str, float]:
    """On dev pauses, of the mean score of several probes."""
    is_dev = np.array(pauses["split"].to_pylist()) == "dev"
    targets = torch.tensor(pauses["is_end"].to_pylist(), dtype=torch.float32)
    probes = [fitted_probe(features[~is_dev], targets[~is_dev], seed) for seed in range(_SEEDS)]
    with torch.no_grad():
        scores = torch.stack([probe(features[is_dev]) for probe in probes]).mean(0)
    return auc_by_source(pauses.filter(is_dev), scores.numpy())


def as_row(name: str, aucs: dict[str, float]) -> str:
    return " | ".join([name, *(f"{aucs[source]:.3f}" for source in (*_CALLERS, *_LEFT_OUT))])


def main(speech: Path, callers: Path, cache: Path, encoders: list[str]) -> None:
    if not cache.exists():
        pq.write_table(collect_pauses(speech, callers), cache)
    pauses = pq.read_table(cache)
    print(*pauses.group_by(["split", "source", "is_end"]).aggregate([([], "count_all")]).to_pylist(), sep="\n")
    print("encoder", *_CALLERS, *_LEFT_OUT, sep=" | ")
    for name in encoders:
        print(as_row(name, probe_aucs(pauses, features_of(pauses, open_encoder(name)))), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]), sys.argv[4:])
