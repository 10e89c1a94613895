"""What a tape bundle says of itself."""

from typing import Literal

from turncue.bundle import Manifest
from turncue.tape.config import SpeechConfig, TapeFormat


class TapeManifest(Manifest):
    hint = "; it is for turncue talk, turncue tape eval and /v1/converse"

    kind: Literal["tape"] = "tape"
    tape: TapeFormat
    speech: SpeechConfig


MANIFEST_CLASS = TapeManifest
