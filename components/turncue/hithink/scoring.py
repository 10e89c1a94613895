"""Word error rate and label accuracy on whole samples."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from turncue.corpus.schema import Row
from turncue.evaluation.metrics.word_errors import word_error_rate
from turncue.hithink.networks import Network
from turncue.hithink.samples import LABELS


class Answer(NamedTuple):
    label: str
    given_label: str
    text: str
    given_text: str


def answers(network: Network, rows: Iterable[Row]) -> list[Answer]:
    found = []
    for row in rows:
        if row.duration <= network.detection.max_audio_s:
            tokens, probabilities = network.transcribe(row.samples(), bool(row.playback))
            found.append(Answer(str(row.label), LABELS[probabilities.argmax()], row.text or "", network.text(tokens)))
    return found


def scores(found: Sequence[Answer]) -> dict[str, Any]:
    """Accuracy is the mean over labels. Words are scored on finished utterances, where no word is cut in half."""
    confusion = {label: Counter(one.given_label for one in found if one.label == label) for label in LABELS}
    recall = [given[label] / given.total() for label, given in confusion.items() if given]
    whole = [one for one in found if one.label in {label for label in LABELS if label.is_finished_turn}]
    return {
        "label_accuracy": float(np.mean(recall or [0])),
        "word_error_rate": word_error_rate([one.text for one in whole], [one.given_text for one in whole]),
        "samples": len(found),
        "confusion": confusion,
    }
