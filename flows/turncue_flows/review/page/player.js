// Plays one excerpt at a time, with both sides of the call in both ears.

const context = new AudioContext();
const bothSides = new GainNode(context, { channelCount: 1, channelCountMode: "explicit" });
bothSides.connect(context.destination);

let playing = null;

export const decode = bytes => context.decodeAudioData(bytes);

// A browser keeps a page silent until its first key or click.
export const mayPlay = () => navigator.userActivation.hasBeenActive || context.state === "running";

export function play(sound, from = 0) {
  stop();
  context.resume();
  const source = new AudioBufferSourceNode(context, { buffer: sound });
  source.connect(bothSides);
  source.onended = () => playing?.source === source && (playing = null);
  source.start(0, from);
  playing = { source, zero: context.currentTime - from };
}

export function stop() {
  playing?.source.stop();
  playing = null;
}

// In seconds from the start of the excerpt, or null in silence.
export const position = () => playing && context.currentTime - playing.zero;
