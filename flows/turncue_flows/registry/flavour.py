"""The MLflow flavour `turncue`. A model's folder is its bundle, with MLflow's files beside the bundle's own.

Every registered model names this module as its loader, so it cannot move.
"""

import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow
from mlflow.models import Model
from mlflow.models.model import MLMODEL_FILE_NAME, ModelInfo

from turncue import bundle
from turncue.bundle import DetectorManifest, Manifest, Ref
from turncue_flows.registry import requirements
from turncue_flows.registry.predictors import DetectorPredictor, Predictor, TapePredictor

FLAVOR_NAME = "turncue"


def save_model(model: Ref, path: str | Path, mlflow_model: Model | None = None) -> None:
    """`model` is a bundle folder or a URI, as for `Detector.load`."""
    manifest = bundle.read_manifest(folder := bundle.resolve(model))
    write_description(folder, manifest, Path(path), mlflow_model or Model())
    for file in files_of(folder, manifest):
        shutil.copyfile(file, Path(path, file.name))


def log_model(model: Ref, name: str = FLAVOR_NAME, **options: Any) -> ModelInfo:
    """Logs it to the active run. The `options` are those of `mlflow.models.Model.log`."""
    from turncue_flows.registry import flavour

    return Model.log(artifact_path=None, flavor=flavour, name=name, model=model, **options)


def load_model(model_uri: str) -> Any:
    """The library's own object: a `Detector`, which streams, or a `TapeModel`."""
    return _load_pyfunc(mlflow.artifacts.download_artifacts(model_uri)).get_raw_model()


def _load_pyfunc(path: str) -> Predictor:
    return _predictor_of(bundle.read_manifest(Path(path)))(Path(path))


def files_of(folder: Path, manifest: Manifest) -> list[Path]:
    return [folder / name for name in (*manifest.files, bundle.MANIFEST)]


def write_description(folder: Path, manifest: Manifest, path: Path, described: Model) -> None:
    """All of a model but the bundle in `folder`, which may be too large to copy."""
    predictor, release = _predictor_of(manifest), version("turncue")
    described.add_flavor(FLAVOR_NAME, kind=manifest.kind, bundle_format=manifest.format_version, version=release)
    mlflow.pyfunc.save_model(
        str(path),
        loader_module=__name__,
        mlflow_model=described,
        signature=predictor.signature(),
        input_example=predictor.example(),
        pip_requirements=[*requirements.pinned(predictor.extra(manifest)), requirements.wheel_path()],
    )
    requirements.write_wheel(path / requirements.wheel_path())
    described.model_size_bytes = sum(file.stat().st_size for file in files_of(folder, manifest))
    described.save(str(path / MLMODEL_FILE_NAME))


def _predictor_of(manifest: Manifest) -> type[Predictor]:
    return DetectorPredictor if isinstance(manifest, DetectorManifest) else TapePredictor
