"""Where an embedded run keeps its things."""

import os
from dataclasses import dataclass
from pathlib import Path

VARIABLE = "TURNCUE_WORKDIR"


@dataclass(frozen=True)
class Workdir:
    root: Path

    @classmethod
    def choose(cls, folder: Path | None = None) -> "Workdir":
        """Also tells the rest of this process, such as the resolver of `models:/` URIs, which one it is."""
        root = (folder or Path(os.environ.get(VARIABLE, ".turncue"))).expanduser().absolute()
        os.environ[VARIABLE] = str(root)
        return cls(root)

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

    @property
    def stages(self) -> Path:
        return self.root / "stages"

    @property
    def datasets(self) -> Path:
        return self.root / "datasets"

    @property
    def database(self) -> Path:
        return self.root / "mlflow.db"

    @property
    def artifacts(self) -> Path:
        return self.root / "artifacts"

    @property
    def judge_cache(self) -> Path:
        return self.root / "judge.db"

    @property
    def log(self) -> Path:
        return self.root / "turncue.log"
