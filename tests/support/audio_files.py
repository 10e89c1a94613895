"""Recordings saved in every format that turncue reads, and damaged."""

import io

import av
import numpy as np
import soundfile
import soxr

# By suffix: the container, the codec and the rate.
FORMATS = {
    ".wav": ("wav", "pcm_s16le", 16000),
    ".flac": ("flac", "flac", 16000),
    ".opus": ("ogg", "libopus", 48000),
    ".mp3": ("mp3", "libmp3lame", 16000),
    ".m4a": ("ipod", "aac", 16000),
    ".aac": ("adts", "aac", 16000),
    ".webm": ("webm", "libopus", 48000),
    ".mka": ("matroska", "flac", 16000),
    ".aiff": ("aiff", "pcm_s16be", 16000),
    ".au": ("au", "pcm_mulaw", 8000),
    ".caf": ("caf", "pcm_s16le", 16000),
    ".wma": ("asf", "wmav2", 16000),
    ".ulaw": ("mulaw", "pcm_mulaw", 8000),
    ".alaw": ("alaw", "pcm_alaw", 8000),
    ".sln": ("s16le", "pcm_s16le", 8000),
    ".sln16": ("s16le", "pcm_s16le", 16000),
    ".g722": ("g722", "g722", 16000),
}
# Those that PyAV does not write.
BY_SOUNDFILE = {".ogg": ("OGG", "VORBIS", 16000), ".sph": ("NIST", "PCM_16", 16000), ".gsm": ("RAW", "GSM610", 8000)}
SUFFIXES = [*FORMATS, *BY_SOUNDFILE, ".amr"]


def encoded(samples, suffix, rate=None, *, skip=None, start_s=0, options=None):
    """`samples` are at 16 kHz, mono or (samples, channels). Packets that start in the span `skip` are left out."""
    if suffix == ".amr":  # PyAV 19 has no encoder, so these are well-formed frames of noise, 20 ms each
        rng = np.random.default_rng(0)
        return b"#!AMR\n" + b"".join(b"\x3c" + rng.bytes(31) for _ in range(len(samples) // 320))
    container, codec, usual_rate = (FORMATS | BY_SOUNDFILE)[suffix]
    file, rate = io.BytesIO(), rate or usual_rate
    if suffix in BY_SOUNDFILE:
        soundfile.write(file, soxr.resample(samples, 16000, rate), rate, codec, format=container)
        return file.getvalue()
    with av.open(file, "w", container, options=options) as output:
        for packet in packets(add_track(output, codec, rate, samples), samples, start_s):
            if not (skip and skip[0] <= packet.pts * packet.time_base < skip[1]):
                output.mux(packet)
    return file.getvalue()


def add_track(output, codec, rate, samples):
    track = output.add_stream(codec, rate, layout={1: "mono", 2: "stereo", 8: "7.1"}[samples.size // len(samples)])
    track.codec_context.bit_rate = 64000 if codec == "g722" else 32000
    return track


def packets(track, samples, start_s=0):
    rate, layout = track.codec_context.rate, track.codec_context.layout.name
    interleaved = soxr.resample(np.float32(samples), 16000, rate).reshape(1, -1)
    frame = av.AudioFrame.from_ndarray(interleaved, "flt", layout)
    frame.sample_rate, frame.pts = rate, round(start_s * rate)
    return track.encode(frame) + track.encode(None)


def mutated(data, rng):
    """Damaged in one of the ways that disks, networks and recorders damage files. Headers are hit most."""
    data = bytearray(data)

    def place():
        return int(rng.integers(rng.choice([64, 600, len(data)])))

    at, size = place(), int(rng.choice([1, 16, 512, 4096]))
    match rng.integers(7):
        case 0:
            for _ in range(rng.integers(1, 20)):
                data[place()] ^= 1 << int(rng.integers(8))
        case 1:
            data[at : at + size] = rng.bytes(size)
        case 2:
            data[at : at + size] = bytes(size)
        case 3:
            del data[at:]
        case 4:
            del data[at : at + size]
        case 5:
            data[at:at] = data[place() :][:size]
        case 6:
            extremes = [b"\xff\xff\xff\xff", b"\x7f\xff\xff\xff", b"\xff\xff\xff\x7f", bytes(4), b"\x01\0\0\0"]
            data[at : at + 4] = extremes[rng.integers(len(extremes))]
    return bytes(data)


def mutations(samples, count, seed):
    """Names and bytes, of each format in turn, in mono and in stereo where it has that."""
    rng, stereo = np.random.default_rng(seed), np.stack([samples, samples / 2], 1)
    clean = [(suffix, encoded(samples, suffix)) for suffix in SUFFIXES]
    clean += [(suffix, encoded(stereo, suffix)) for suffix in (".wav", ".flac", ".ogg", ".mp3", ".m4a", ".webm")]
    for number in range(count):
        suffix, data = clean[number % len(clean)]
        yield f"{number}{suffix}", mutated(data, rng)
