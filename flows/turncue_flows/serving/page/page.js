import { CURVES, MARKS, Timeline } from "./timeline.js";

const ADVICE = {
  turn_start: ["listen", "Listening"],
  turn_ending: ["prepare a reply", "Probably finished"],
  turn_resumed: ["drop that reply", "Listening"],
  turn_end: ["answer", "Agent’s turn"],
  turn_rejected: ["ignore it", "Ignored"],
  backchannel: ["keep talking", "Only feedback"],
  interrupt: ["stop talking now", "Interrupted"],
};
const SILENCE_AFTER_FILE_MS = 3200, MAX_FILE_MB = 200, EVENTS_SHOWN = 100;
const $ = id => document.getElementById(id);
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
let timeline = new Timeline($("timeline")), stop = null;

function say(text, isError = false) {
  Object.assign($("status"), { textContent: text, className: isError ? "error" : "" });
}

function show(output) {
  timeline.add(output);
  if (output.type === "frame") {
    for (const name in CURVES) $(name).value = output[name];
    return timeline.draw();
  }
  const [advice, state] = ADVICE[output.type], row = $("events").insertRow(0);
  $("state").textContent = state;
  row.style.setProperty("--colour", MARKS[output.type] ?? "transparent");
  for (const text of [`${output.time.toFixed(2)} s`, output.type, advice + (output.reason ? ` (${output.reason})` : "")]) {
    row.insertCell().textContent = text;
  }
  $("events").rows[EVENTS_SHOWN]?.remove();
}

function connect(sampleRate) {
  const url = new URL("v1/stream", location.href.replace(/^http/, "ws"));
  url.search = new URLSearchParams({
    sample_rate: sampleRate, encoding: "float32", frames: true, capture: false, eagerness: $("eagerness").value,
  });
  const token = btoa(String.fromCharCode(...new TextEncoder().encode($("token").value.trim())));
  const offered = "bearer." + token.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
  const socket = new WebSocket(url, ["turncue", offered]);
  return new Promise((resolve, reject) => {
    socket.onclose = () => reject(new Error("The server cannot be reached, or is full."));
    socket.onmessage = ({ data }) => {
      const greeting = JSON.parse(data);
      if (greeting.type === "ready") return resolve([socket, greeting.model]);
      if (greeting.message.includes("token")) {
        $("token-field").hidden = false;
        $("token").focus();
        return reject(new Error("This server needs a token. Enter it, and try again."));
      }
      reject(new Error(greeting.message));
    };
  });
}

// `open` gives the audio node to listen to, and what to call it.
async function listen(open) {
  stop?.();
  const context = new AudioContext(), undo = [() => context.close()];
  const stopThis = stop = () => {
    undo.splice(0).forEach(step => step());
    if (stop !== stopThis) return;
    stop = null;
    $("microphone").textContent = "Use microphone";
  };
  $("microphone").textContent = "Stop";
  try {
    const [source, name] = await open(context, undo, stopThis);
    await context.audioWorklet.addModule("page/steps.js");
    const [socket, model] = await connect(context.sampleRate);
    undo.push(() => socket.readyState === WebSocket.OPEN && socket.send('{"type": "close"}'));
    if (stop !== stopThis) return stopThis();
    const own = timeline = new Timeline($("timeline"));
    $("events").replaceChildren();
    $("state").textContent = "Silence";
    say(`Hearing ${name} with ${model}.`);
    socket.onmessage = ({ data }) => {
      const output = JSON.parse(data);
      if (timeline === own) output.type === "error" ? say(output.message, true) : show(output);
    };
    socket.onclose = ({ code }) => {
      if (stop === stopThis && code !== 1008) say("The connection was lost.", true);
      stopThis();
    };
    const steps = new AudioWorkletNode(context, "steps", { channelCount: 1, channelCountMode: "explicit" });
    let playback = false;
    steps.port.onmessage = ({ data }) => {
      if (stop !== stopThis) return;
      if (playback !== $("playback").checked) socket.send(JSON.stringify({ type: "playback", active: playback = !playback }));
      socket.send(data);
      own.hear(data, playback);
    };
    source.connect(steps).connect(context.destination);
    source.start?.();
  } catch (error) {
    if (stop === stopThis) say(error.message, true);
    stopThis();
  }
}

async function microphone(context, undo) {
  if (!navigator.mediaDevices) throw new Error("Browsers allow this only on localhost or over HTTPS.");
  const stream = await navigator.mediaDevices.getUserMedia({ audio: { noiseSuppression: false, autoGainControl: false } });
  undo.push(() => stream.getTracks().forEach(track => track.stop()));
  return [context.createMediaStreamSource(stream), "the microphone"];
}

function play(file) {
  if (file) listen(async (context, _, finish) => {
    if (file.size > MAX_FILE_MB * 2 ** 20) throw new Error(`${file.name} is larger than ${MAX_FILE_MB} MB.`);
    const buffer = await context.decodeAudioData(await file.arrayBuffer()).catch(() => {
      throw new Error(`${file.name} is not audio that this browser can play.`);
    });
    const source = new AudioBufferSourceNode(context, { buffer });
    source.connect(context.destination);
    source.onended = () => setTimeout(finish, SILENCE_AFTER_FILE_MS);
    return [source, file.name];
  });
}

for (const [id, [title, colour]] of Object.entries(CURVES)) {
  const label = element("label", { textContent: title });
  label.style.setProperty("--colour", colour);
  label.append(element("progress", { id, value: 0 }));
  $("meters").append(label);
}
$("microphone").onclick = () => stop ? stop() : listen(microphone);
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
new ResizeObserver(() => timeline.draw()).observe($("timeline"));
