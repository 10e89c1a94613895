// What the page shows: the status line, the present state, the timeline and the table of events.

import { CURVES, MARKS, Timeline } from "./timeline.js";

const MEANINGS = {
  turn_start: { advice: "listen", state: "Listening" },
  turn_ending: { advice: "prepare a reply", state: "Probably finished" },
  turn_resumed: { advice: "drop that reply", state: "Listening" },
  turn_end: { advice: "answer", state: "Agent’s turn" },
  turn_rejected: { advice: "ignore it", state: "Ignored" },
  backchannel: { advice: "keep talking", state: "Backchannel" },
  interrupt: { advice: "stop talking now", state: "Interrupted" },
};

export const $ = id => document.getElementById(id);
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

export class View {
  timeline = new Timeline($("timeline"));
  #rows = []; // one for each of the timeline's events
  #reached = 0; // how many of them are in the past

  constructor() {
    for (const [id, [title, colour]] of Object.entries(CURVES)) {
      const label = element("label", { textContent: title });
      label.style.setProperty("--colour", colour);
      label.append(element("progress", { id, value: 0 }));
      $("meters").append(label);
    }
  }

  say(text, isError = false) {
    Object.assign($("status"), { textContent: text, className: isError ? "error" : "" });
  }

  clear() {
    this.timeline.clear();
    this.#rows = [];
    this.#reached = 0;
    $("events").replaceChildren();
  }

  add(output) {
    this.timeline.add(output);
    if (output.type === "frame") return;
    const row = element("tr", { className: "ahead" }), reason = output.reason ? ` (${output.reason})` : "";
    row.style.setProperty("--colour", MARKS[output.type] ?? "transparent");
    for (const text of [`${output.time.toFixed(2)} s`, output.type, MEANINGS[output.type].advice + reason]) {
      row.insertCell().textContent = text;
    }
    $("events").prepend(row);
    this.#rows.push(row);
  }

  // Shows things as they stood at this time of the audio.
  showMoment(time) {
    const { events } = this.timeline, frame = this.timeline.frameAt(time);
    while (events[this.#reached]?.time <= time) this.#rows[this.#reached++].className = "";
    while (events[this.#reached - 1]?.time > time) this.#rows[--this.#reached].className = "ahead";
    const state = MEANINGS[events[this.#reached - 1]?.type]?.state ?? "Silence";
    if ($("state").textContent !== state) $("state").textContent = state; // screen readers announce every write
    for (const name in CURVES) $(name).value = frame?.[name] ?? 0;
    this.timeline.moveTo(time);
  }

  showIdle() {
    $("state").textContent = "Idle";
    for (const name in CURVES) $(name).value = 0;
  }
}
