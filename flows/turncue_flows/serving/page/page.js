// Joins the controls to whichever source is being heard: the microphone or a recording.

import { Microphone } from "./microphone.js";
import { Recording } from "./recording.js";
import { TokenError } from "./server.js";
import { $, View } from "./view.js";

let source = null;

// What a source may ask of the page.
const page = {
  view: new View(),

  settings: () => ({
    eagerness: $("eagerness").value,
    expect: $("expect").value,
    playback: $("playback").checked,
    channels: $("channels").value,
    token: $("token").value.trim(),
  }),

  setRunning(which, isRunning) {
    which.isRunning = isRunning;
    $("microphone").textContent = isRunning ? "Stop" : "Use microphone";
    $("resume").hidden = !which.canPlay || isRunning;
    $("file-hint").hidden = !which.canPlay;
    if (!isRunning) this.view.showIdle();
  },

  showPlayback(active) {
    $("playback").checked = active;
  },

  offerChannels(mustChoose) {
    $("channels-field").hidden = false;
    if (mustChoose) $("channels").focus();
  },

  accepted() {
    if ($("token-form").contains(document.activeElement)) $("microphone").focus();
    $("token-form").hidden = true;
  },

  showError(error) {
    this.view.say(error.message, true);
    if (!(error instanceof TokenError)) return;
    $("token-form").hidden = false;
    $("token").focus();
    $("token").select();
  },
};

function hear(next) {
  source?.close();
  source = next;
  $("channels").value = "";
  $("channels-field").hidden = true;
  page.view.clear();
  source.start();
}

function play(file) {
  if (file) hear(new Recording(page, file));
}

$("microphone").onclick = () => source?.isRunning ? source.stop() : hear(new Microphone(page));
$("choose").onclick = () => $("file").click();
$("file").onchange = ({ target }) => {
  play(target.files[0]);
  target.value = "";
};
for (const kind of ["dragover", "dragleave", "drop"]) {
  addEventListener(kind, event => {
    event.preventDefault();
    document.body.classList.toggle("dropping", kind === "dragover");
    if (kind === "drop") play(event.dataTransfer.files[0]);
  });
}
$("token-form").onsubmit = event => {
  event.preventDefault();
  if (!source.isRunning) source.start();
};

// The microphone reads these settings itself, before every step of audio.
for (const id of ["eagerness", "expect", "channels"]) {
  $(id).onchange = () => source instanceof Recording && source.start();
}
// Not `change`, before which a tick of the player could set the switch back.
$("playback").onclick = ({ target }) => {
  if (source instanceof Recording) source.setPlayback(target.checked);
};
$("resume").onclick = () => {
  source.play();
  $("microphone").focus();
};
$("fit").onchange = ({ target }) => page.view.timeline.fit(target.checked);
$("timeline").querySelector("canvas").onclick = ({ offsetX }) => {
  if (source instanceof Recording) source.play(page.view.timeline.timeAt(offsetX));
};
