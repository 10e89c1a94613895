"""Train, dev and test splits that share no speaker, and that stay put as data is added."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

from turncue.corpus.rules import DataConfig
from turncue.corpus.schema import Label, Split
from turncue.errors import TurncueError

COLUMNS = ["id", "source", "speaker", "recording", "split", "label"]
SPLITS: tuple[Split, ...] = ("train", "dev", "test")


def group_of(row: Mapping[str, Any]) -> str:
    """Rows of one group must stay together."""
    if row["speaker"]:
        return f"speaker {row['speaker']}"
    return f"recording {row['source']}/{row['recording'] or row['id']}"


def lot_of(group: str) -> float:
    return int.from_bytes(hashlib.sha256(group.encode()).digest()[:8]) / 2**64


def _fixed_split(row: Mapping[str, Any], config: DataConfig) -> Split | None:
    use = config.rule(row["source"]).use
    if use == "held_out":
        return "dev" if row["split"] in ("train", "dev") else "test"
    return use or row["split"]


def drawn_split(source: str, group: str, config: DataConfig) -> Split:
    rule, lot = config.rule(source), lot_of(group)
    test = config.test_share if rule.test_share is None else rule.test_share
    dev = config.dev_share if rule.dev_share is None else rule.dev_share
    return "test" if lot < test else "dev" if lot < test + dev else "train"


def assign_splits(rows: Iterable[Mapping[str, Any]], config: DataConfig) -> dict[str, Split]:
    """Each group's split. Where its rows disagree, the one furthest from training wins."""
    fixed: dict[str, Split] = {}
    drawn: dict[str, Split] = {}
    with_turns = set()
    for row in rows:
        group, split = group_of(row), _fixed_split(row, config)
        target, split = (fixed, split) if split else (drawn, drawn_split(row["source"], group, config))
        target[group] = max(split, target.get(group, split), key=SPLITS.index)
        if Label(row["label"]).is_finished_turn:
            with_turns.add(group)
    splits = drawn | fixed
    for wanted in SPLITS:
        holders = {split: [group for group in with_turns if splits[group] == split] for split in SPLITS}
        if holders[wanted]:
            continue
        # A small corpus may leave a split empty. Nothing that was set aside by name may go back into training.
        spare = [
            group
            for split, groups in holders.items()
            for group in groups
            if len(groups) > 1 and (group not in fixed or split == "train")
        ]
        if not spare:
            raise TurncueError(
                f"no complete turn is left for the {wanted} split. Train, dev and test never share a speaker, "
                f"and the data has complete turns from {len(with_turns)} speakers or recordings"
            )
        splits[min(spare, key=lot_of)] = wanted
    return splits
