"""Searches files for a caller's audio by its samples, knowing nothing of how turncue names or files it."""

import base64
import io
import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
from scipy.signal import oaconvolve

_SAME = 0.9  # correlation, which survives an excerpt's MP3


def sounds_in(content):
    """The encoded audio in a file: the file itself, a table's rows or a page's players."""
    if content.startswith((b"fLaC", b"RIFF", b"OggS")):
        return [content]
    if content.startswith(b"PAR1"):
        with suppress(pa.ArrowInvalid, KeyError):
            return [cell["bytes"] for cell in pq.read_table(io.BytesIO(content))["audio"].to_pylist()]
    return list(map(base64.b64decode, re.findall(rb"data:audio/\w+;base64,([\w+/=]+)", content)))


def _energies(samples, size):
    total = np.cumsum(np.r_[0, samples.astype(float) ** 2])
    return total[size:] - total[:-size]


def loudest_part(samples, size=4000):
    start = np.argmax(_energies(samples, size))
    return samples[start : start + size]


def holds(samples, part):
    if len(samples) < len(part):
        return False
    scale = np.sqrt((_energies(samples, len(part)) + 1e-3) * part.dot(part))
    return bool((oaconvolve(samples, part[::-1], "valid") / scale).max() > _SAME)


class Search:
    """For any of these turns, at 16 kHz."""

    def __init__(self, turns):
        self._parts, self._answers = list(map(loudest_part, turns)), {}

    def among(self, files):
        """The names of those that hold one. `files` gives each name with its content."""
        return sorted(name for name, content in files if any(map(self._is_in, sounds_in(content))))

    def _is_in(self, sound):
        if sound not in self._answers:
            samples = soundfile.read(io.BytesIO(sound), dtype="float32")[0]
            self._answers[sound] = any(holds(samples, part) for part in self._parts)
        return self._answers[sound]


def files_under(folder):
    return ((str(file.relative_to(folder)), file.read_bytes()) for file in folder.rglob("*") if file.is_file())


def objects_in(s3):
    for page in s3.client.get_paginator("list_objects_v2").paginate(Bucket="turncue"):
        for key in (item["Key"] for item in page["Contents"] if not item["Key"].endswith("/")):
            yield f"s3://turncue/{key}", s3.client.get_object(Bucket="turncue", Key=key)["Body"].read()
