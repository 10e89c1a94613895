// A file. The server decides it whole, again whenever a setting changes, and the browser only plays it.

import { Player } from "./player.js";
import { detectFile } from "./server.js";
import { STEP_S } from "./timeline.js";

const MAX_FILE_MB = 200;
const UNTIL_THE_END_S = 12 * 3600; // the server takes nothing longer
const TICK_MS = 40;

export class Recording {
  isRunning = false;
  #page;
  #file;
  #player = new Player();
  #loading = null;
  #request = new AbortController();
  #decided = null; // by which model and settings, once the page shows this file's events
  #switches = []; // the times at which the agent starts and stops speaking, in turn
  #ticking = null;

  constructor(page, file) {
    this.#page = page;
    this.#file = file;
    if (page.settings().playback) this.#switches = [0];
  }

  get canPlay() {
    return this.#decided !== null;
  }

  // Decides the file with the settings as they are now. If it is playing, it plays on.
  async start() {
    const { view } = this.#page, { name, size } = this.#file;
    this.#request.abort();
    const { signal } = this.#request = new AbortController();
    if (!this.canPlay) this.#page.setRunning(this, true);
    view.say(`Sending ${name} to the server.`);
    try {
      if (size > MAX_FILE_MB * 2 ** 20) throw new Error(`${name} is larger than ${MAX_FILE_MB} MB. Use turncue detect.`);
      const settings = this.#page.settings();
      const answer = await detectFile(this.#file, this.#query(settings), settings.token, signal);
      this.#loading ??= this.#player.load(this.#file, answer.events.at(-1)?.time ?? 0);
      await this.#loading;
      if (signal.aborted) return;
      this.#show(answer, settings);
      if (this.isRunning && !this.#ticking) this.play();
      else this.#page.setRunning(this, this.isRunning);
      this.#sayState();
    } catch (error) {
      if (signal.aborted) return;
      this.#decided = null;
      this.#pause();
      view.clear();
      if (/channel/.test(error.message.replace(name, ""))) {
        error.message += ". Here, choose under Channels.";
        this.#page.offerChannels(true);
      }
      this.#page.showError(error);
    }
  }

  // The switch holds from the playhead on, and for the whole file once that has played to its end.
  setPlayback(active) {
    const time = Number(this.#position.toFixed(2));
    this.#switches = this.#switches.filter(earlier => earlier < time);
    if (this.#agentSpeaksAt(time) !== active) this.#switches.push(time);
    this.start();
  }

  play(from = this.#position) {
    if (!this.canPlay) return;
    this.#player.play(from);
    this.#ticking ??= setInterval(() => this.#tick(), TICK_MS);
    this.#page.setRunning(this, true);
    this.#sayState();
  }

  stop() {
    this.#pause();
    if (this.canPlay) return this.#sayState();
    this.#request.abort();
    this.#page.view.say(`Stopped sending ${this.#file.name}.`);
  }

  close() {
    this.#request.abort();
    this.#pause();
    this.#player.close();
  }

  get #position() {
    return this.#player.time < this.#player.duration ? this.#player.time : 0;
  }

  #agentSpeaksAt(time) {
    return this.#switches.filter(at => at <= time).length % 2 === 1;
  }

  // As pairs of a start and, unless it lasts to the end, an end.
  get #spans() {
    return this.#switches.flatMap((start, index) => index % 2 ? [] : [[start, this.#switches[index + 1]]]);
  }

  #query({ eagerness, expect, channels }) {
    const query = new URLSearchParams(channels);
    query.set("frames", true);
    query.set("eagerness", eagerness);
    if (expect) query.set("expect", expect);
    if (this.#spans.length) query.set("playback", this.#spans.map(([start, end]) => `${start}-${end ?? UNTIL_THE_END_S}`));
    return query;
  }

  #show({ model, events, warnings = [] }, { eagerness, expect }) {
    const { view } = this.#page;
    const spans = this.#spans.map(([start, end]) => `from ${start} s to ${end === undefined ? "the end" : `${end} s`}`);
    this.#decided = `Decided by ${model} at ${eagerness} eagerness`
      + (expect ? `, expecting ${expect}` : "")
      + (spans.length ? `, with the agent speaking ${spans.join(" and ")}.` : ".")
      + warnings.map(warning => ` Note: ${warning}.`).join("");
    this.#page.accepted();
    if (this.#player.channels > 1) this.#page.offerChannels(false);
    view.clear();
    events.forEach(output => view.add(output));
    view.timeline.playback = view.timeline.frames.map(frame => this.#agentSpeaksAt(frame.time - STEP_S / 2));
    view.showMoment(this.#player.time);
  }

  #tick() {
    const { time, duration } = this.#player;
    this.#page.view.showMoment(time);
    this.#page.showPlayback(this.#agentSpeaksAt(time));
    if (time >= duration) this.stop();
  }

  #pause() {
    clearInterval(this.#ticking);
    this.#ticking = null;
    this.#player.pause();
    this.#page.setRunning(this, false);
  }

  #sayState() {
    const { time, duration, whySilent } = this.#player;
    const stopped = time < duration ? "Stopped" : "Finished";
    const silence = whySilent ? ` There is no sound, because ${whySilent}.` : "";
    this.#page.view.say(`${this.isRunning ? "Playing" : stopped} ${this.#file.name}. ${this.#decided}${silence}`);
  }
}
