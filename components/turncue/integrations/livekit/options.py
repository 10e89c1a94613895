"""An app's options for `AgentSession`, with what turncue needs laid under them."""

from typing import Any

from turncue.core.errors import TurncueError

# LiveKit ignores these without a word once `turn_handling` is given.
_OLD_OPTIONS = {
    *("turn_detection", "min_endpointing_delay", "max_endpointing_delay", "preemptive_generation"),
    *("allow_interruptions", "min_interruption_duration", "min_interruption_words", "discard_audio_if_uninterruptible"),
    *("resume_false_interruption", "false_interruption_timeout", "agent_false_interruption_timeout"),
}


def with_turncue(options: dict[str, Any]) -> dict[str, Any]:
    if "vad" in options:
        raise TurncueError("turncue is the session's VAD, so leave out `vad`")
    if old := sorted(_OLD_OPTIONS & options.keys()):
        raise TurncueError(f"LiveKit has moved `{old[0]}` into `turn_handling`, so set it there")
    given = options.get("turn_handling") or {}
    # The detector has done the waiting by the time that LiveKit hears of a turn's end.
    endpointing = {"min_delay": 0, **given.get("endpointing", {})}
    interruption = {"mode": "vad", "false_interruption_timeout": 0, **given.get("interruption", {})}
    if "turn_detection" in given or interruption["mode"] != "vad":
        raise TurncueError("turncue decides turns and interruptions, so leave out `turn_detection` and their `mode`")
    ours = {"turn_detection": "vad", "endpointing": endpointing, "interruption": interruption}
    return options | {"turn_handling": {**given, **ours}}
