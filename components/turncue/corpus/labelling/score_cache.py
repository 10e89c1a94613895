"""Teachers' scores on disk, under a digest of what was heard. It holds no audio and no words."""

import json
import uuid
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path


class ScoreCache:
    """A folder for each teacher, in which each writer appends to a file of its own, so that none needs a lock.

    Where machines share no disk, `fetch` brings in others' files of a folder, and `share` hands on a file that grew.
    """

    def __init__(
        self,
        root: Path,
        fetch: Callable[[Path], None] = lambda folder: None,
        share: Callable[[Path], None] = lambda file: None,
    ) -> None:
        self._root, self._fetch, self._share = root, fetch, share
        self._own = f"{uuid.uuid4().hex}.jsonl"

    def find(self, teacher: str, keys: Collection[str]) -> dict[str, float | None]:
        """A score of None says that the teacher was asked, and had no answer."""
        self._fetch(self._root / teacher)
        found: dict[str, float | None] = {}
        for file in sorted((self._root / teacher).glob("*.jsonl")):
            for line in file.read_bytes().splitlines():
                with suppress(ValueError):  # half a line, from a writer that was killed
                    found |= {key: score for key, score in json.loads(line).items() if key in keys}
        return found

    def add(self, teacher: str, scores: Mapping[str, float | None]) -> None:
        file = self._root / teacher / self._own
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("a") as lines:
            print(json.dumps(scores), file=lines)
        self._share(file)
