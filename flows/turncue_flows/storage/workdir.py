"""Where an embedded run keeps its things."""

import os
from pathlib import Path

VARIABLE, DEFAULT = "TURNCUE_WORKDIR", ".turncue"


class Workdir:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.stages = root / "stages"
        self.datasets = root / "datasets"
        self.database = root / "mlflow.db"
        self.artifacts = root / "artifacts"
        self.corrections = root / "corrections.jsonl"
        self.judge_cache = root / "judge.db"
        self.teacher_scores = root / "teacher_scores"
        self._capture_places = root / "capture_places.txt"
        self.log = root / "turncue.log"

    @classmethod
    def choose(cls, folder: Path | None = None) -> "Workdir":
        """Also tells the rest of this process, such as the resolver of `models:/` URIs, which one it is."""
        root = (folder or Path(os.environ.get(VARIABLE, DEFAULT))).expanduser().absolute()
        os.environ[VARIABLE] = str(root)
        return cls(root)

    def capture_places(self) -> list[str]:
        """Every folder or URI in which a server of this workdir has kept calls."""
        lines = self._capture_places.read_text("utf-8-sig").splitlines() if self._capture_places.exists() else []
        return list(filter(None, map(str.strip, lines)))

    def note_capture_place(self, place: str) -> None:
        if place not in (known := self.capture_places()):
            self._capture_places.write_text("".join(f"{line}\n" for line in (*known, place)), "utf-8")

    def create(self) -> None:
        if self.root.exists():
            return
        self.root.mkdir(parents=True)
        try:
            # It holds callers' audio, which must not end up in a repository by accident.
            (self.root / ".gitignore").write_text("*\n")
        except OSError:
            (self.root / ".gitignore").unlink(missing_ok=True)
            self.root.rmdir()
            raise
