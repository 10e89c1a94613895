"""What a TurnFSM bundle says of itself, and how it is opened."""

from pathlib import Path
from typing import Literal

from turncue.bundle import STEP, DetectorManifest, StateSpec
from turncue.core.device import DeviceName
from turncue.core.runtime import require_extra
from turncue.streaming.detector import Detector
from turncue.streaming.engine import OnnxEngine
from turncue.turnfsm.model.architecture import Architecture


class TurnFSMManifest(DetectorManifest):
    kind: Literal["turnfsm"] = "turnfsm"
    state: list[StateSpec]
    architecture: Architecture

    def load_detector(self, folder: Path, threads: int, device: DeviceName | None) -> Detector:
        if device is None and STEP in self.files:
            return Detector(OnnxEngine(folder, self.state, threads), self, self.architecture.reach_steps)
        require_extra("train", "running a model in torch")
        from turncue.turnfsm.torch_engine import TorchEngine

        return Detector(TorchEngine(folder, self.state, device or "auto"), self, self.architecture.reach_steps)


MANIFEST_CLASS = TurnFSMManifest
