"""What programs really do to a stream: wrong settings, Ctrl-C, forks and surges."""

import array
import subprocess
import sys
from textwrap import dedent

import numpy as np
import pytest

from support.listening import assert_same, hear, of_type
from turncue import Detector, TurncueError
from turncue.audio.pcm import to_int16


def python(program):
    done = subprocess.run([sys.executable, "-c", dedent(program)], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_eagerness_can_be_changed_in_mid_stream(detector, two_turns):
    ends = {level: of_type(hear(detector, [two_turns], eagerness=level), "turn_end") for level in ("low", "high")}
    assert ends["low"][1] != ends["high"][1]
    stream, cut = detector.stream(eagerness="low"), round(16000 * ends["low"][0]["time"])
    events = stream.push(two_turns[:cut])
    stream.eagerness = "high"
    events += stream.push(two_turns[cut:])
    assert_same([event.to_dict() for event in events if event.type == "turn_end"], [ends["low"][0], ends["high"][1]])


@pytest.mark.parametrize(
    ("name", "value"), [("eagerness", "max"), ("eagerness", None), ("playback", None), ("playback", "false")]
)
def test_a_wrong_value_is_refused_and_changes_nothing(detector, name, value):
    stream = detector.stream()
    with pytest.raises(TurncueError, match=f"{name} must be"):
        setattr(stream, name, value)
    assert (stream.eagerness, stream.playback) == ("medium", False)


@pytest.mark.parametrize("name", ["sample_rate", "encoding", "frames", "offset", "playing"])
def test_setting_what_would_have_no_effect_raises(detector, name):
    with pytest.raises(AttributeError, match=name):
        setattr(detector.stream(), name, 8000)


def test_a_view_of_samples_is_read_as_those_samples(detector, two_turns):
    whole = to_int16(two_turns)
    floats, expected = whole / np.float32(32768), hear(detector, [whole])
    for view in (floats, array.array("f", floats), floats.astype(np.float64), whole, whole.tobytes()):
        assert_same(hear(detector, [memoryview(view)]), expected)
    with pytest.raises(TurncueError, match="int32"):
        detector.stream().push(memoryview(whole.astype(np.int32)))


@pytest.mark.parametrize("closing", ["with", "finally"])
def test_ctrl_c_gets_out_at_once(two_turns, closing):
    detector, steps = Detector.load(), []

    def press_ctrl_c(frame, event, _):
        if event == "call" and frame.f_code.co_name == "decide":
            steps.append(frame)
            if len(steps) == 5:
                raise KeyboardInterrupt

    def listen(stream):
        sys.setprofile(press_ctrl_c)
        try:
            stream.push(two_turns)
        finally:
            sys.setprofile(press_ctrl_c)
            if closing == "finally":
                stream.close()

    try:
        with pytest.raises(KeyboardInterrupt), detector.stream() as stream:
            listen(stream)
    finally:
        sys.setprofile(None)
    assert (len(steps), detector.open_streams) == (5, 0)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_fork_while_another_thread_pushes_gives_a_child_that_works(threads):
    assert (
        python(f"""
        import os, signal, threading, numpy as np
        from turncue import Detector

        detector, noise = Detector.load(threads={threads}), np.random.default_rng(0).normal(0, 0.1, 16000)
        expected, done = detector.stream(frames=True).push(noise), threading.Event()

        def push():
            while not done.is_set():
                detector.stream().push(noise)

        threading.Thread(target=push).start()
        for _ in range(6):
            done.wait(0.02)
            if not (child := os.fork()):
                signal.alarm(20)
                os._exit(detector.stream(frames=True).push(noise) != expected)
            print(os.waitpid(child, 0)[1])
        done.set()
    """)
        == ["0"] * 6
    )


def test_a_surge_of_streams_gives_its_memory_back_though_its_last_call_goes_on():
    surge, kept, is_same = python("""
        import numpy as np, psutil
        from turncue import Detector

        detector, noise = Detector.load(), np.random.default_rng(0).normal(0, 0.1, 16000)
        expected = detector.stream(frames=True).push(np.tile(noise, 2))
        before = psutil.Process().memory_info().rss
        *streams, last = [detector.stream(frames=True) for _ in range(1000)]
        heard = last.push(noise)
        print(psutil.Process().memory_info().rss - before)
        for stream in streams:
            stream.close()
        print(psutil.Process().memory_info().rss - before, heard + last.push(noise) == expected)
    """)
    assert int(surge) > 400e6
    assert int(kept) < 80e6
    assert is_same == "True"
