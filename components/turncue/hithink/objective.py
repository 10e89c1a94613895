"""The transcript and then the label. The audio and the playback state carry no loss."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from numpy.random import Generator
from torch import Tensor, nn

from turncue.audio.effects import at_level
from turncue.core.clock import to_samples
from turncue.core.errors import TurncueError
from turncue.corpus.line import LineConfig, on_the_line
from turncue.corpus.pools import Surroundings
from turncue.corpus.schema import Label, Row
from turncue.hithink.config import AudioModelConfig, LabelSchedule
from turncue.hithink.networks import Network, load_network
from turncue.hithink.samples import LABELS
from turncue.training.objective import Batch, Example, Examples, Objective, Setup
from turncue.training.records import Folder, Records, files_of, write_records

_MAX_TRANSCRIPT_TOKENS = 400


def as_written(text: str | None) -> str:
    """Without its last mark, which in a corpus would give the label away."""
    text = (text or "").rstrip(".?!,;: ")
    return text.capitalize() if text.isupper() else text


def write_examples(rows: pa.Table, path: Path) -> None:
    """Parquet cannot give one row without the rest of its group, and training draws rows from all over."""
    write_records(rows.combine_chunks().to_batches(1), rows.schema, ["duration"], path)


class LabelledAudio(Examples):
    def __init__(self, rows: Records, network: Network, schedule: LabelSchedule, noisy_share: float) -> None:
        self._rows, self._network, self._schedule, self._noisy_share = rows, network, schedule, noisy_share
        durations = rows.column("duration")
        self._places = np.flatnonzero(durations <= network.detection.max_audio_s)
        self.lengths = durations[self._places]

    def expect(self, indices: np.ndarray) -> None:
        self._rows.expect(self._places[indices])

    def make(self, index: int, rng: Generator) -> Example:
        network, row = self._network, Row.model_validate(self._rows[self._places[index]].to_pylist()[0])
        samples = row.samples()
        if rng.random() < self._noisy_share:
            samples = on_the_line(at_level(samples, 0), Surroundings([], []), LineConfig(), rng)
        example = network.inputs(samples[: to_samples(network.detection.max_audio_s)], bool(row.playback))
        written = [*network.tokens(as_written(row.text))[:_MAX_TRANSCRIPT_TOKENS], network.end]
        label = network.labels[LABELS.index(Label(str(row.label)))]
        weights = [0.0] * len(example["tokens"]) + [1.0] * len(written) + [self._schedule.label_weight]
        tokens = torch.cat([example["tokens"], torch.tensor([*written, label])])
        return example | {"tokens": tokens, "weights": torch.tensor(weights)}


class Labelling(Objective):
    def __init__(self, network: Network, rank: int) -> None:
        super().__init__()
        self.network = network
        network.add_lora(rank)

    def forward(self, batch: Batch) -> Tensor:
        network, tokens, weights = self.network, batch["tokens"], batch["weights"][:, 1:].float()
        hidden, scored = network.decode(network.encode(batch), tokens[:, :-1]), weights > 0
        logits = network.model.get_output_embeddings()(hidden[scored]).float()
        losses = nn.functional.cross_entropy(logits, tokens[:, 1:][scored], reduction="none")
        return (torch.zeros_like(weights).masked_scatter(scored, losses) * weights).sum(1) / weights.sum(1)


def labelling_setup(config: AudioModelConfig, folder: Folder, schedule: LabelSchedule) -> Setup:
    network = load_network(config.name, config.hearing)
    examples = [
        LabelledAudio(Records(files_of(folder, split)), network, schedule, noisy_share)
        for split, noisy_share in (("train", schedule.noisy_share), ("dev", 0))
    ]
    if not len(examples[0].lengths):
        raise TurncueError(f"no training sample is within {config.hearing.max_audio_s:g} s")
    return Setup(Labelling(network, config.lora_rank), *examples)
