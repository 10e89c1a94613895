import os
import resource
import time

import numpy as np
import pytest

from turncue.corpus.captures import Live
from turncue_flows.serving.capture import Recorder, delete_expired
from turncue_flows.serving.settings import CaptureSettings


def test_a_call_that_does_not_fit_leaves_no_file(tmp_path):
    opening = Live(call_id="1", started=0, model_ref="bundled", model_digest="")
    recorder = Recorder(CaptureSettings(to=str(tmp_path)), 16000, "pcm16", "model", opening, is_named=False)
    recorder.add(np.random.default_rng(0).uniform(-0.5, 0.5, 160_000).astype(np.float32), playback=True)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))  # writes then fail as on a full disk
    try:
        with pytest.raises(OSError, match="too large"):
            recorder.store()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


def test_retention_removes_what_a_crash_left_and_nothing_else(tmp_path):
    left = {".k3_x9a0q": b"fLaC and audio", ".0empty00": b""}
    others = {".htaccess": b"Deny from all", ".gitkeep": b"", ".song.flac": b"fLaC"}
    for name, content in (left | others).items():
        (tmp_path / name).write_bytes(content)
        (tmp_path / name).chmod(0o600)
        os.utime(tmp_path / name, (time.time() - 3600,) * 2)
    (tmp_path / ".snapshot").mkdir()
    (tmp_path / ".writing0").write_bytes(b"fLaC")
    delete_expired(CaptureSettings(to=str(tmp_path)))
    assert {file.name for file in tmp_path.iterdir()} == {*others, ".snapshot", ".writing0"}
