"""The caps on a decoder's child process."""

import signal

import psutil
import pytest

from support.audio_files import encoded
from turncue import TurncueError
from turncue.audio.decoder_process import MAX_MEMORY_BYTES, DecoderProcess
from turncue.audio.user_audio import ReadOptions


def test_a_decoder_has_capped_memory_and_is_replaced_if_it_hangs(two_turns, tmp_path):
    (path := tmp_path / "call.wav").write_bytes(encoded(two_turns, ".wav"))
    decoder = DecoderProcess()

    def samples_read():
        with path.open("rb") as file:
            return sum(map(len, decoder.read(file, ReadOptions(), pytest.fail).blocks))

    assert samples_read() == len(two_turns)
    (child := psutil.Process(decoder.pid)).send_signal(signal.SIGSTOP)
    assert child.rlimit(psutil.RLIMIT_DATA) == (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES)
    decoder.stall_s = 0.1
    with pytest.raises(TurncueError, match=r"stopped after 0\.1 s without progress"):
        samples_read()
    assert not child.is_running()
    decoder.stall_s = 60
    assert samples_read() == len(two_turns)
    decoder.close()
    assert not psutil.pid_exists(decoder.pid)
