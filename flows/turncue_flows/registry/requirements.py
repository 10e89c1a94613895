"""What a registered model needs in an environment of its own: turncue's code, and the packages under it."""

import base64
import hashlib
import zipfile
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, distribution, requires, version
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

import turncue
import turncue_flows

_NAME = "turncue"
_LEFT_OUT = {".safetensors", ".onnx", ".parquet", ".pyc"}  # the bundled model and the sample data are most of its size


def pinned(extra: str | None) -> list[str]:
    """turncue's own requirements, at the versions that are installed here."""
    return sorted(set(map(_pin, _requirements(extra or ""))))


def _requirements(extra: str) -> Iterator[Requirement]:
    for needed in map(Requirement, requires(_NAME) or []):
        if needed.marker and not needed.marker.evaluate({"extra": extra}):
            continue
        if needed.name != _NAME:
            yield needed
            continue
        for other in needed.extras:
            yield from _requirements(other)


def _pin(needed: Requirement) -> str:
    name = needed.name + (f"[{','.join(sorted(needed.extras))}]" if needed.extras else "")
    try:
        return f"{name}=={Version(version(needed.name)).public}"  # no index has torch's "+cpu"
    except PackageNotFoundError:
        return f"{name}{needed.specifier}"


def wheel_path() -> str:
    """Within the model. Asked for turncue by name, pip would take whatever an index has under that name."""
    return f"wheels/{_NAME}-{version(_NAME)}-py3-none-any.whl"


def write_wheel(path: Path) -> None:
    """Of the code that is running. An installed package has no project that a build tool could read."""
    contents = {}
    for root in (Path(package.__path__[0]) for package in (turncue, turncue_flows)):
        for file in sorted(root.rglob("*")):
            if file.is_file() and file.suffix not in _LEFT_OUT:
                contents[file.relative_to(root.parent).as_posix()] = file.read_bytes()
    about = f"{_NAME}-{version(_NAME)}.dist-info"
    contents[f"{about}/METADATA"] = (distribution(_NAME).read_text("METADATA") or "").encode()
    contents[f"{about}/WHEEL"] = b"Wheel-Version: 1.0\nGenerator: turncue\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    record = [f"{name},sha256={_digest(content)},{len(content)}\n" for name, content in contents.items()]
    contents[f"{about}/RECORD"] = "".join([*record, f"{about}/RECORD,,\n"]).encode()
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, content in contents.items():
            wheel.writestr(name, content)


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
