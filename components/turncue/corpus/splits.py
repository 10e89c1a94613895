"""Train, dev and test splits that share no speaker, and that stay put as data is added."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping
from itertools import pairwise
from typing import Any

from turncue.core.errors import TurncueError
from turncue.corpus.rules import DataConfig
from turncue.corpus.schema import Label, Split

COLUMNS = ["id", "source", "speaker", "recording", "split", "label", "speech"]
SPLITS: tuple[Split, ...] = ("train", "dev", "test")
# With less, thresholds cannot be calibrated on dev, nor a model judged on test.
_ENOUGH_TURNS, _ENOUGH_PAUSES, _PAUSE_S = 50, 50, 0.2
_MOST_BORROWED = 0.25  # of all turns, for each of the two


def group_of(row: Mapping[str, Any]) -> str:
    """Rows of one group must stay together."""
    if row["speaker"]:
        return f"speaker {row['speaker']}"
    return f"recording {row['source']}/{row['recording'] or row['id']}"


def lot_of(group: str) -> float:
    """A draw from 0 to 1 that depends only on the name."""
    return int.from_bytes(hashlib.sha256(group.encode()).digest()[:8]) / 2**64


def _fixed_split(row: Mapping[str, Any], config: DataConfig) -> Split | None:
    use = config.rule(row["source"]).use
    if use == "held_out":
        return "dev" if row.get("split") in ("train", "dev") else "test"
    return use or row.get("split")


def _shares(source: str, config: DataConfig) -> dict[Split, float]:
    rule = config.rule(source)
    if rule.use is not None:
        return {"test": 0, "dev": 0}
    return {
        "test": config.test_share if rule.test_share is None else rule.test_share,
        "dev": config.dev_share if rule.dev_share is None else rule.dev_share,
    }


def _drawn_split(source: str, group: str, config: DataConfig) -> Split:
    shares, lot = _shares(source, config), lot_of(group)
    return "test" if lot < shares["test"] else "dev" if lot < shares["test"] + shares["dev"] else "train"


def _place(splits: dict[str, Split], group: str, split: Split) -> None:
    """Where a group's rows disagree, the split furthest from training wins."""
    splits[group] = max(split, splits.get(group, split), key=SPLITS.index)


def _fill_empty(splits: dict[str, Split], fixed: Container[str]) -> Split | None:
    """Moves one group into each empty split, or returns one that it cannot. None that is fixed goes back to train."""
    for wanted in SPLITS:
        if wanted not in (sizes := Counter(splits.values())):
            spare = [
                one for one, split in splits.items() if sizes[split] > 1 and (one not in fixed or split == "train")
            ]
            if not spare:
                return wanted
            splits[min(spare, key=lot_of)] = wanted
    return None


def tape_split(source: str, group: str, config: DataConfig) -> Split:
    """Unless its source is so small that one must move to an empty split."""
    return _fixed_split({"source": source}, config) or _drawn_split(source, group, config)


def assign_tape_splits(tapes: Iterable[Mapping[str, Any]], config: DataConfig) -> dict[str, Split]:
    """By group. A source of three dialogues or more whose splits are drawn gets some in every split."""
    by_source: dict[str, dict[str, Split]] = defaultdict(dict)
    for tape in tapes:
        source, group = tape["source"], tape["group"]
        by_source[source][group] = tape_split(source, group, config)
    splits: dict[str, Split] = {}
    for source, own in by_source.items():
        if config.rule(source).use is None and len(own) >= len(SPLITS):
            _fill_empty(own, fixed=())
        for group, split in own.items():
            _place(splits, group, split)
    if missing := {"train", "test"} - set(splits.values()):
        raise TurncueError(f"no dialogue is left for the {min(missing)} split; give a source of at least three")
    return splits


def assign_splits(rows: Iterable[Mapping[str, Any]], config: DataConfig) -> dict[str, Split]:
    """Each group's split."""
    fixed: dict[str, Split] = {}
    drawn: dict[str, Split] = {}
    turns, pauses, drawable = Counter[str](), Counter[str](), set[tuple[str, str]]()
    for row in rows:
        group, split = group_of(row), _fixed_split(row, config)
        _place(fixed if split else drawn, group, split or _drawn_split(row["source"], group, config))
        if Label(row["label"]).is_finished_turn:
            turns[group] += 1
        pauses[group] += sum(b["start"] - a["end"] >= _PAUSE_S for a, b in pairwise(row.get("speech") or []))
        drawable |= {(group, split) for split, share in _shares(row["source"], config).items() if share}
    splits = drawn | fixed
    named = set(fixed.values())
    if empty := _fill_empty(with_turns := {group: splits[group] for group in turns}, fixed):
        raise TurncueError(
            f"no complete turn is left for the {empty} split. Train, dev and test never share a speaker, "
            f"and the data has complete turns from {len(turns)} speakers or recordings"
        )
    splits |= with_turns
    for wanted in ("test", "dev"):
        # A split that the data names stays as it is, and one that it leaves out may borrow from a named train split.
        spare = [
            group
            for group in turns
            if splits[group] == "train" and (group, wanted) in drawable and not (group in fixed and wanted in named)
        ]
        _top_up(splits, wanted, spare, turns, pauses)
    return splits


def _top_up(
    splits: dict[str, Split], wanted: Split, spare: list[str], turns: Counter[str], pauses: Counter[str]
) -> None:
    """Moves spare groups into a small split, lowest draw first, so that few move when data is added."""
    own = [group for group, split in splits.items() if split == wanted]
    has_turns, has_pauses = (sum(counts[group] for group in own) for counts in (turns, pauses))
    in_train, total = sum(count for group, count in turns.items() if splits[group] == "train"), turns.total()
    wanted_pauses = min(_ENOUGH_PAUSES, _MOST_BORROWED * pauses.total())
    for group in sorted(spare, key=lot_of):
        if has_turns >= _MOST_BORROWED * total or (has_turns >= _ENOUGH_TURNS and has_pauses >= wanted_pauses):
            return
        # One talkative speaker must not empty the train split.
        if in_train - turns[group] >= total / 3 and has_turns + turns[group] <= total / 3:
            splits[group] = wanted
            has_turns += turns[group]
            has_pauses += pauses[group]
            in_train -= turns[group]
