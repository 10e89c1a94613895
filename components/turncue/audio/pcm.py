"""Raw sample encodings, and the checks that keep bad samples out of a stream."""

from functools import cache
from typing import Literal

import numpy as np

from turncue.core.clock import Samples
from turncue.core.errors import TurncueError

Encoding = Literal["pcm16", "mulaw", "float32"]
Chunk = np.ndarray | bytes | bytearray | memoryview

# Lossy codecs and gain stages overshoot 1.0; anything past this is on another scale.
MAX_FLOAT_SAMPLE = 8.0
_WIRE_TYPES: dict[str, np.dtype] = {"pcm16": np.dtype("<i2"), "mulaw": np.dtype("u1"), "float32": np.dtype("<f4")}
_INT16_SCALE = np.float32(1 / 32768)


@cache
def _mulaw_values() -> Samples:
    code = ~np.arange(256) & 0xFF
    magnitude = ((((code & 0x0F) << 3) + 0x84) << ((code >> 4) & 0x07)) - 0x84
    return np.where(code & 0x80, -magnitude, magnitude).astype(np.float32) * _INT16_SCALE


def from_mulaw(codes: np.ndarray) -> Samples:
    return _mulaw_values()[codes]


def to_mulaw(samples: Samples) -> np.ndarray:
    codes = np.argsort(_mulaw_values())
    values = _mulaw_values()[codes]
    return codes[np.searchsorted((values[1:] + values[:-1]) / 2, samples)].astype(np.uint8)


def to_int16(samples: Samples) -> np.ndarray:
    return np.clip(np.rint(samples * 32768), -32768, 32767).astype(np.int16)


def to_float(array: np.ndarray) -> Samples:
    if array.ndim != 1:
        if array.ndim != 2 or 1 not in array.shape:
            raise TurncueError(f"audio must be mono, not of shape {array.shape}")
        array = array.reshape(-1)
    if array.dtype == np.int16:
        return array * _INT16_SCALE
    if array.dtype.kind != "f":
        raise TurncueError(f"audio must be int16 or float32, not {array.dtype}")
    peak = np.abs(array).max(initial=0)
    if not np.isfinite(peak):
        raise TurncueError("audio contains NaN or infinity")
    if peak > MAX_FLOAT_SAMPLE:
        raise TurncueError(f"float audio must lie between -1 and 1, but reaches {peak:g}; divide int16 values by 32768")
    return array.astype(np.float32)


def decode_chunk(chunk: Chunk, encoding: Encoding, partial: bytes) -> tuple[Samples, bytes]:
    """The samples in `partial + chunk`, and the bytes of a last sample that is not whole yet."""
    if isinstance(chunk, memoryview) and chunk.itemsize > 1:
        chunk = np.asarray(chunk)  # a view of samples says what they are, whatever the stream's encoding
    if isinstance(chunk, np.ndarray):
        return to_float(chunk), partial
    if not isinstance(chunk, bytes | bytearray | memoryview):
        raise TurncueError(f"audio must be a NumPy array or bytes, not {type(chunk).__name__}")
    data, wire_type = partial + bytes(chunk), _WIRE_TYPES[encoding]
    values = np.frombuffer(data, wire_type, len(data) // wire_type.itemsize)
    return from_mulaw(values) if encoding == "mulaw" else to_float(values), data[values.nbytes :]


def encode_chunk(samples: Samples, encoding: Encoding) -> bytes:
    values = to_mulaw(samples) if encoding == "mulaw" else to_int16(samples) if encoding == "pcm16" else samples
    return values.astype(_WIRE_TYPES[encoding]).tobytes()
