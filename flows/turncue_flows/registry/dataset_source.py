"""Where MLflow finds a run's dataset. It learns of this class from the `mlflow.dataset_source` entry point."""

import tempfile
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Self

from mlflow.data.dataset_source import DatasetSource

from turncue.core.runtime import require_extra


@dataclass
class TurncueDatasetSource(DatasetSource):
    """The fields are the tags by which a model version names its dataset."""

    data_hash: str
    dataset: str  # its DVC pointer
    storage: str

    def load(self, dst_path: str | Path | None = None) -> str:
        """Restores every split into that folder, or a new one, as `turncue restore` does."""
        require_extra("train", "restoring a dataset")
        from turncue_flows.storage import versioning

        versioning.restore(self.to_dict(), target := Path(dst_path or tempfile.mkdtemp(prefix="turncue-dataset-")))
        return str(target)

    def to_dict(self) -> dict[str, str]:
        return asdict(self)

    @classmethod
    def from_dict(cls, source_dict: dict[str, str]) -> Self:
        return cls(**{field.name: source_dict[field.name] for field in fields(cls)})

    @staticmethod
    def _get_source_type() -> str:
        return "turncue-dvc"

    @staticmethod
    def _can_resolve(raw_source: Any) -> bool:
        """No path or URI stands for one."""
        return False

    @classmethod
    def _resolve(cls, raw_source: Any) -> Self:
        raise NotImplementedError
