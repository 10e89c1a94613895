import os
import threading
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from turncue.core.errors import TurncueError

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

EXTRAS = {
    "train": ("torch", "transformers", "ray", "deepspeed", "dvc", "mlflow", "pyarrow", "peft", "pysbd"),
    "serve": ("ray", "fastapi", "mlflow", "python_multipart", "soundfile"),
    "registry": ("mlflow", "boto3"),
    "synth": ("piper", "ray", "pyarrow", "torch"),
    "plot": ("matplotlib",),
    "pipecat": ("pipecat", "loguru"),
    "livekit": ("livekit",),
    "twilio": ("twilio",),
}


def has_extra(extra: str) -> bool:
    return all(map(find_spec, EXTRAS[extra]))


def require_extra(extra: str, purpose: str) -> None:
    if not has_extra(extra):
        raise TurncueError(f'{purpose} needs the {extra} extra: pip install ".[{extra}]"')


def fork_safe_lock() -> threading.Lock:
    """A fork waits for it. Otherwise the child would find it held by a thread that is gone, over half-done work."""
    lock, this_thread = threading.Lock(), threading.local()

    def before() -> None:
        this_thread.holds = lock.acquire()

    def after() -> None:
        if vars(this_thread).pop("holds", False):  # not so for a lock that was made while the fork waited
            lock.release()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=before, after_in_parent=after, after_in_child=after)
    return lock


def onnx_session(path: str | Path, threads: int = 1) -> "InferenceSession":
    """A CPU session that reports nothing and does not spin while it waits."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read on import
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def packaged_file(package: str, name: str, install: str) -> Path:
    """A model file inside another package, found without the cost of importing that package."""
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise TurncueError(f"{Path(name).name} is missing; it comes with: pip install {install}")
    return Path(spec.origin).parent / name
