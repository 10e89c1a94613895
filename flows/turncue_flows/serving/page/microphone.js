// The microphone, streamed to the server as a live call.

import { openStream } from "./server.js";

const SILENT_SERVER_S = 10; // it answers every 80 ms of audio, so this long without a word is a dead connection
const MAX_HEARD_S = 3600; // everything heard is kept for scrolling back
const ADVICE = {
  NotAllowedError: "The microphone is blocked. Allow it for this page, by the icon beside the address, and for this "
    + "browser in your system’s privacy settings. Then try again, or play a file.",
  NotFoundError: "No microphone was found. Connect one and try again, or play a file.",
  NotReadableError: "The microphone could not be opened. Close other programs that use it and try again, or play a file.",
};

export class Microphone {
  isRunning = false;
  #page;
  #stopping = new AbortController();
  #isShown = true;

  constructor(page) {
    this.#page = page;
  }

  async start() {
    const stopping = this.#stopping = new AbortController();
    this.#page.setRunning(this, true);
    try {
      await this.#listen(stopping.signal);
    } catch (error) {
      if (!stopping.signal.aborted) this.#fail(error);
    }
  }

  stop(message = "Stopped. The microphone is off.") {
    this.#release();
    this.#page.view.say(message);
  }

  close() {
    this.#isShown = false;
    this.#release();
  }

  #release() {
    this.#stopping.abort();
    this.#page.setRunning(this, false);
  }

  #fail(error) {
    this.#release();
    this.#page.showError(error);
  }

  async #listen(signal) {
    const { view } = this.#page;
    // Each thing is given back on stopping, even if it arrives afterwards.
    const hold = release => {
      if (signal.aborted) release();
      signal.throwIfAborted();
      signal.addEventListener("abort", release);
    };
    const lost = why => signal.aborted || this.#fail(new Error(`${why} The microphone is off; try again.`));

    view.say("Waiting for the microphone. Allow it if the browser asks.");
    const context = new AudioContext();
    hold(() => context.close());
    const stream = await askForMicrophone(), [track] = stream.getTracks();
    hold(() => track.stop());
    track.onended = () => lost("The microphone was unplugged, or its permission was withdrawn.");
    await context.audioWorklet.addModule("page/steps.js");
    signal.throwIfAborted();

    view.say("Connecting to the server.");
    let silentS = 0; // counted in ticks, so that a page that was itself frozen does not blame the server
    const watch = setInterval(() => ++silentS >= SILENT_SERVER_S && lost("The server is not answering."), 1000);
    hold(() => clearInterval(watch));
    const { eagerness, token } = this.#page.settings();
    const options = { sample_rate: context.sampleRate, eagerness, keep_expect: true };
    const { socket, model } = await openStream(options, token, signal);
    hold(() => socket.readyState === WebSocket.OPEN && socket.send('{"type": "close"}'));

    this.#page.accepted();
    view.clear();
    const sayHearing = (level, expect) => view.say(
      `Hearing the microphone with ${model}, at ${level} eagerness${expect ? `, expecting ${expect}` : ""}.`);
    sayHearing(eagerness);
    let complaint = "";
    socket.onmessage = ({ data }) => {
      const output = JSON.parse(data);
      silentS = 0;
      if (!this.#isShown || signal !== this.#stopping.signal) return;
      if (output.type === "error") {
        complaint = ` The server said: ${output.message}.`;
        return signal.aborted || view.say(`Hearing the microphone.${complaint}`, true);
      }
      view.add(output);
      view.showMoment(output.time);
      if (signal.aborted) view.showIdle(); // the last events come after stopping
      else if (output.time >= MAX_HEARD_S) this.stop("Stopped after an hour. The microphone is off.");
    };
    socket.onclose = () => lost(`The connection was lost.${complaint}`);

    const sent = { playback: false, eagerness, expect: "" };
    const steps = new AudioWorkletNode(context, "steps", { channelCount: 1, channelCountMode: "explicit" });
    steps.port.onmessage = ({ data }) => {
      if (signal.aborted || socket.readyState !== WebSocket.OPEN) return;
      const wanted = this.#page.settings();
      if (wanted.playback !== sent.playback) socket.send(JSON.stringify({ type: "playback", active: wanted.playback }));
      if (wanted.eagerness !== sent.eagerness || wanted.expect !== sent.expect) {
        socket.send(JSON.stringify({ type: "update", eagerness: wanted.eagerness, expect: wanted.expect || null }));
        sayHearing(wanted.eagerness, wanted.expect);
      }
      Object.assign(sent, wanted);
      socket.send(data);
      view.timeline.playback.push(wanted.playback);
    };
    context.createMediaStreamSource(stream).connect(steps).connect(context.destination);
  }
}

async function askForMicrophone() {
  if (!navigator.mediaDevices) {
    throw new Error("Browsers give the microphone only to localhost and to HTTPS. Open the page there, or play a file.");
  }
  return navigator.mediaDevices.getUserMedia({ audio: { noiseSuppression: false, autoGainControl: false } }).catch(error => {
    throw new Error(ADVICE[error.name] ?? `The microphone could not be opened (${error.message}). Try again, or play a file.`);
  });
}
