"""A punctuator that is learned from the dialogues themselves: three logistic regressions on the words around a gap."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from turncue.core.formats import refuse_if_newer

FILE, FORMAT_VERSION = "punctuator.safetensors", 1
FEWEST_WORDS, MOST_WORDS = 2_000, 2_000_000
_FEATURES, _EPOCHS, _PENALTY = 2**18, 5, 2e-6
_MARKED_WORD = re.compile(r"(\S*[^\W_])(\S*)")

Turn = Sequence[str]  # one speaker's words, with no long silence among them


class Punctuator(NamedTuple):
    """Its weights say whether a mark follows a word, whether that ends a sentence, and whether that is a question."""

    weights: np.ndarray

    @classmethod
    def learned(cls, texts: Iterable[str]) -> Self | None:
        """From punctuated turns, or None if they are too few."""
        marked = [found for text in texts if (found := _MARKED_WORD.findall(text))]
        if sum(map(len, marked)) < FEWEST_WORDS:
            return None
        turns = [[word for word, _ in turn] for turn in marked]
        marks = np.array([_mark_in(after) for turn in marked for _, after in turn])
        is_last = _last_words(turns)
        has_mark, ends = marks != "", np.isin(marks, [".", "?"]) | is_last
        gaps, inner = _hashed(_gaps(turns)), ~is_last
        return cls(
            np.stack([
                _fitted(gaps[inner], has_mark[inner]),
                _fitted(gaps[inner & has_mark], ends[inner & has_mark]),
                _fitted(_hashed(_sentences(turns, ends)), marks[ends] == "?"),
            ])
        )  # fmt: skip

    def marks(self, turns: Sequence[Turn]) -> list[str]:
        """What follows each word of them all. A turn's last word always ends a sentence."""
        has_mark, is_final = (_hashed(_gaps(turns)) @ self.weights[:2].T > 0).T
        ends, marks = (has_mark & is_final) | _last_words(turns), np.where(has_mark, ",", "")
        marks[ends] = np.where(_hashed(_sentences(turns, ends)) @ self.weights[2] > 0, "?", ".")
        return marks.tolist()

    def save(self, folder: Path) -> None:
        save_file({"weights": self.weights}, folder / FILE, {"format_version": str(FORMAT_VERSION)})
        (folder / FILE).chmod(folder.stat().st_mode & 0o666)

    @classmethod
    def found_in(cls, folder: Path) -> Self | None:
        if not (path := folder / FILE).exists():
            return None
        with safe_open(path, "numpy") as file:
            refuse_if_newer(str(path), int(file.metadata()["format_version"]), FORMAT_VERSION)
            return cls(file.get_tensor("weights"))


def _mark_in(after_a_word: str) -> str:
    kinds = {"?": "?", ".": ".!", ",": ",;:"}
    return next((mark for mark, written in kinds.items() if set(written) & set(after_a_word)), "")


def _last_words(turns: Sequence[Turn]) -> np.ndarray:
    return np.array([place == len(turn) - 1 for turn in turns for place in range(len(turn))])


def _gaps(turns: Sequence[Turn]) -> Iterator[list[str]]:
    """For the gap after each word: the two words before it and the two after, alone and together."""
    for turn in turns:
        words = ["^", *(word.lower() for word in turn), "$", "$"]
        for a, b, c, d in zip(words, words[1:], words[2:], words[3:], strict=False):
            yield [
                "", f"{a}...", f".{b}..", f"..{c}.", f"...{d}",
                f"{a}.{b}..", f".{b}.{c}.", f"..{c}.{d}", f"{a}.{b}.{c}.", f".{b}.{c}.{d}",
            ]  # fmt: skip


def _sentences(turns: Sequence[Turn], ends: np.ndarray) -> Iterator[list[str]]:
    """A question shows in how it begins, and in how it ends."""
    words = (word.lower() for turn in turns for word in turn)
    for first, last in pairwise([0, *np.flatnonzero(ends) + 1]):
        said = list(islice(words, last - first))
        openings = (" ".join(["^", *said[:size]]) for size in (1, 2, 3))
        yield ["", *openings, f"{said[-1]} $", *map(" ".join, pairwise(said[:6]))]


def _hashed(rows: Iterable[list[str]]) -> Any:
    from sklearn.feature_extraction import FeatureHasher

    return FeatureHasher(_FEATURES, input_type="string", dtype=np.float32).transform(rows)


def _fitted(features: Any, wanted: np.ndarray) -> np.ndarray:
    from sklearn.linear_model import SGDClassifier

    if len(set(wanted.tolist())) < 2:
        # Every row has the empty feature, which then gives the only answer.
        return _hashed([[""]]).toarray()[0] * (1 if wanted.any() else -1)
    settings = {"alpha": _PENALTY, "max_iter": _EPOCHS, "tol": None, "average": True, "random_state": 0}
    return SGDClassifier("log_loss", fit_intercept=False, **settings).fit(features, wanted).coef_[0].astype(np.float32)
