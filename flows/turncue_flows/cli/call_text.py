"""Captured calls as text for a person. Ids are callers' and clients' own text, so none may steer a terminal."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from turncue_flows.cli.tables import aligned, event_line

if TYPE_CHECKING:
    from turncue import Event
    from turncue_flows.calls.replaying import Replay


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _when(started: str) -> str:
    return started[:19].replace("T", " ")


def calls_table(calls: Sequence[dict[str, Any]]) -> str:
    rows = [["started (UTC)", "call", "caller", "length", "turns", "model", "trouble"]]
    for call in calls:
        length = "{}:{:02}".format(*divmod(round(call["seconds"]), 60))
        turns = "" if call["turns"] is None else str(call["turns"])
        cells = [_when(call["started"]), call["call_id"], call["caller_id"], length, turns, ", ".join(call["models"])]
        rows.append([printable(cell or "-") for cell in (*cells, call.get("problem") or ", ".join(call["troubles"]))])
    return aligned(rows)


def replay_title(heading: dict[str, Any]) -> str:
    caller = f", caller {heading['caller_id']}" if heading["caller_id"] else ""
    return printable(f"call {heading['call_id']}{caller}, {_when(heading['started'])} UTC")


def replay_text(heading: dict[str, Any], replay: "Replay") -> str:
    """Where two sets of events are shown, each line begins with whose it is."""
    live = replay.capture.live
    settings = f" with {json.dumps(live.settings)}" if live and live.settings else ""
    timeline = sorted([*_event_lines(replay), *_control_lines(replay)], key=lambda line: line[0])
    width = max((len(whose) + 1 for _, whose, _ in timeline if whose), default=0)
    lines = [f"{replay_title(heading)}, answered by {replay.capture.model}{settings}", replay.file.path]
    lines += [whose.ljust(width) + text for _, whose, text in timeline]
    if live and live.ending == "cut":
        lines.append("The capture ends here, at its limit, and the call went on.")
    return "\n".join(map(printable, [*lines, _conclusion(replay)]))


def _event_lines(replay: "Replay") -> Iterator[tuple[float, str, str]]:
    from turncue_flows.calls.replaying import decision_of

    def unnumbered(event: "Event") -> tuple[Any, ...]:
        """One more turn early in a call would otherwise make every later one differ."""
        return decision_of(replace(event, turn=0))

    live = replay.live_events
    if not replay.has_two_sides:
        whose = [("", event) for event in (replay.events if live is None else live)]
    else:
        shared = set(map(unnumbered, live or [])) & set(map(unnumbered, replay.events))
        whose = [("both" if unnumbered(event) in shared else "live", event) for event in live or []]
        whose += [("replay", event) for event in replay.events if unnumbered(event) not in shared]
    return ((event.time, side, event_line(event.to_dict())) for side, event in whose)


def _control_lines(replay: "Replay") -> Iterator[tuple[float, str, str]]:
    for control in replay.controls:
        time = replay.time_of(control)
        said = {True: "the agent speaks", False: "the agent stops", None: f"update {json.dumps(control.update)}"}
        yield time, "", f"{time:8.2f}  ({said[control.playback]})"


def _conclusion(replay: "Replay") -> str:
    live = replay.live_events
    if not replay.model:
        return f"These are the live events. They were not replayed: {replay.why_no_model}"
    if live is None:
        return f"These events are from {replay.model.ref}. This capture is from before live ones were kept."
    if replay.is_identical:
        return f"{replay.model.ref} gives the same {len(live)} events as the live call."
    if not replay.is_by_live_model:
        return f"live: {_tally(live)}; {replay.model.ref}: {_tally(replay.events)}"
    if replay.capture.live and "failure" in replay.capture.live.troubles:
        return "The replay differs from the live call, in which a model failed."
    return "The replay differs from the live call. Another CPU, device or release may round a close decision otherwise."


def _tally(events: Sequence["Event"]) -> str:
    waits = [event.time - event.end for event in events if event.type == "turn_end" and event.reason != "closed"]
    waited = f" after {sum(waits) / len(waits):.2f} s on average" if waits else ""
    return f"{len(waits)} turns ended{waited}, {sum(event.type == 'interrupt' for event in events)} interrupts"
