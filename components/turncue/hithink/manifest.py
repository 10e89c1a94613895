"""What a HiThink bundle says of itself, and how it is opened."""

from pathlib import Path
from typing import Literal

from turncue.bundle import DetectorManifest
from turncue.core.device import DeviceName
from turncue.core.runtime import require_extra
from turncue.hithink.config import DetectionConfig
from turncue.streaming.detector import Detector


class HiThinkManifest(DetectorManifest):
    kind: Literal["hithink"] = "hithink"
    hearing: DetectionConfig

    def load_detector(self, folder: Path, threads: int, device: DeviceName | None) -> Detector:
        require_extra("train", "a HiThink model")
        from turncue.hithink.detector import TranscribingDetector

        return TranscribingDetector(folder, self, self.hearing, device or "auto")


MANIFEST_CLASS = HiThinkManifest
