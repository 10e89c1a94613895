// A recording's sound, and the clock that the page follows. The clock also runs when there is no sound.

const MAX_DECODED_S = 1800; // a browser decodes all of it into memory at once
const SAME_LENGTH_S = 0.5;

export class Player {
  duration = 0;
  channels = 0;
  whySilent = null;
  #context = new AudioContext();
  #buffer = null;
  #source = null;
  #from = 0;
  #startedAt = null;

  // `duration` is the server's. Sound of another length would not match the events.
  async load(file, duration) {
    this.duration = duration;
    if (duration > MAX_DECODED_S) {
      this.whySilent = `it is longer than ${MAX_DECODED_S / 60} minutes`;
      return;
    }
    const buffer = await file.arrayBuffer().then(bytes => this.#context.decodeAudioData(bytes)).catch(() => null);
    this.channels = buffer?.numberOfChannels ?? 0;
    if (!buffer) this.whySilent = "this browser cannot play it";
    else if (Math.abs(buffer.duration - duration) > SAME_LENGTH_S) this.whySilent = "this browser reads it with other times";
    else this.#buffer = buffer;
  }

  get time() {
    const played = this.#startedAt === null ? 0 : performance.now() / 1000 - this.#startedAt;
    return Math.min(this.duration, this.#from + played);
  }

  play(from) {
    this.pause();
    this.#from = from;
    this.#startedAt = performance.now() / 1000;
    if (!this.#buffer) return;
    this.#source = new AudioBufferSourceNode(this.#context, { buffer: this.#buffer });
    this.#source.connect(this.#context.destination);
    this.#source.start(0, from);
    this.#context.resume();
  }

  pause() {
    this.#from = this.time;
    this.#startedAt = null;
    this.#source?.stop();
    this.#source = null;
  }

  close() {
    this.pause();
    this.#context.close();
  }
}
