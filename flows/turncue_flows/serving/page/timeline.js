export const CURVES = {
  p_speech: ["Speech", "#7d8896"],
  p_end: ["Turn has ended", "#1a9a6c"],
  p_accept: ["For the agent", "#2874c9"],
  p_interrupt: ["Wants the floor", "#d9531e"],
};
export const MARKS = { turn_end: "#1a9a6c", interrupt: "#d9531e", backchannel: "#9461d6", turn_rejected: "#7d8896" };
const PEAKS_PER_STEP = 8;
const STEP_S = 0.08, PIXELS_PER_S = 70, KEPT_STEPS = 400;

export class Timeline {
  steps = [];
  frames = [];
  events = [];
  now = 0;

  constructor(canvas) {
    this.canvas = canvas;
  }

  hear(samples, playback) {
    const size = Math.floor(samples.length / PEAKS_PER_STEP);
    const peaks = Array.from({ length: PEAKS_PER_STEP }, (_, part) =>
      Math.max(...samples.subarray(part * size, (part + 1) * size).map(Math.abs)));
    keep(this.steps, { time: this.now, peaks, playback });
    this.now += STEP_S;
  }

  add(output) {
    keep(output.type === "frame" ? this.frames : this.events, output);
  }

  draw() {
    const { canvas } = this, { clientWidth: width, clientHeight: height } = canvas;
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    const pen = canvas.getContext("2d"), ink = getComputedStyle(canvas).color;
    pen.scale(devicePixelRatio, devicePixelRatio);
    const left = Math.max(0, this.now - (width - 8) / PIXELS_PER_S), x = time => (time - left) * PIXELS_PER_S;
    const split = 0.52 * height, middle = split / 2 + 10, y = p => height - 22 - p * (height - split - 34);
    const box = (colour, alpha, ...place) => {
      Object.assign(pen, { fillStyle: colour, globalAlpha: alpha }).fillRect(...place);
    };
    pen.font = "12px system-ui, sans-serif";

    for (let second = Math.ceil(left); x(second) < width; second++) {
      box(ink, 0.07, x(second), 0, 1, height);
      pen.globalAlpha = 0.6;
      pen.fillText(`${second} s`, x(second) + 4, height - 6);
    }
    for (const p of [0, 1]) box(ink, 0.15, 0, y(p), width, 1);
    const across = (time, colour, alpha, top, tall) =>
      box(colour, alpha, Math.round(x(time)), top, Math.round(x(time + STEP_S)) - Math.round(x(time)), tall);
    for (const frame of this.frames) if (frame.state !== "silence") across(frame.time - STEP_S, "#2874c9", 0.13, 0, split);
    const loudest = Math.max(0.05, ...this.steps.flatMap(step => step.peaks));
    for (const { time, peaks, playback } of this.steps) {
      if (playback) across(time, "#e39b1b", 0.9, split - 4, 4);
      peaks.forEach((peak, part) => {
        const reach = Math.max(0.5, peak / loudest * (split / 2 - 16));
        box(ink, 0.8, x(time + part * STEP_S / PEAKS_PER_STEP), middle - reach, 1, 2 * reach);
      });
    }
    for (const [name, [, colour]] of Object.entries(CURVES)) {
      Object.assign(pen, { strokeStyle: colour, globalAlpha: 1, lineWidth: name === "p_end" ? 2.5 : 1.25 }).beginPath();
      for (const frame of this.frames) pen.lineTo(x(frame.time), y(frame[name]));
      pen.stroke();
    }
    pen.textAlign = "right";
    for (const { type, time } of this.events.filter(event => event.type in MARKS)) {
      box(MARKS[type], 1, x(time) - 1, 0, 2, height - 22);
      pen.fillText(type, x(time) - 5, 14);
    }
  }
}

function keep(list, item) {
  list.push(item);
  if (list.length > KEPT_STEPS) list.shift();
}
