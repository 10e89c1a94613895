"""Streams a 16-bit mono WAV file in 20 ms chunks: python detect_file.py call.wav [ws://HOST:8000]"""

import sys
import wave

from turncue import Detector
from turncue.client import Client


def main(path: str, url: str | None = None) -> None:
    with wave.open(path) as file:
        stream = (Client(url) if url else Detector.load()).stream(file.getframerate())
        while chunk := file.readframes(file.getframerate() // 50):
            for event in stream.push(chunk):
                print(event.time, event.type)
    for event in stream.close():
        print(event.time, event.type)


if __name__ == "__main__":
    main(*sys.argv[1:])
