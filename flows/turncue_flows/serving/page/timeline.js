// Everything heard so far, in a strip that scrolls. Only the part in view is drawn, so length costs nothing.

export const STEP_S = 0.08;
export const CURVES = {
  p_speech: ["Speech", "#7d8896"],
  p_end: ["Turn has ended", "#1a9a6c"],
  p_accept: ["For the agent", "#2874c9"],
  p_interrupt: ["Wants the floor", "#d9531e"],
};
export const MARKS = { turn_end: "#1a9a6c", interrupt: "#d9531e", backchannel: "#9461d6", turn_rejected: "#7d8896" };
const IN_A_TURN = "#2874c9", AGENT_SPEAKS = "#e39b1b";
const PIXELS_PER_S = 70, END_MARGIN = 8, AXIS_HEIGHT = 22, MIN_TICK_GAP = 60;
const TICKS_S = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 14400];
const QUIETEST_PEAK_DB = -32; // so that a quiet room is not drawn as if it were loud

export class Timeline {
  #scroller;
  #canvas;
  #fits = false;
  #isDrawDue = false;

  constructor(scroller) {
    this.#scroller = scroller;
    this.#canvas = scroller.querySelector("canvas");
    this.clear();
    scroller.onscroll = () => this.#drawSoon();
    new ResizeObserver(() => this.#drawSoon()).observe(scroller);
  }

  clear() {
    this.frames = [];
    this.events = [];
    this.playback = []; // for each frame, whether the agent was speaking
    this.playhead = 0;
    this.peakDb = QUIETEST_PEAK_DB;
    this.#drawSoon();
  }

  add(output) {
    if (output.type !== "frame") return void this.events.push(output);
    this.frames.push(output);
    this.peakDb = Math.max(this.peakDb, output.loudness);
  }

  frameAt(time) {
    return this.frames[Math.min(this.frames.length, Math.floor(time / STEP_S + 1e-6)) - 1];
  }

  timeAt(x) {
    return Math.min(this.#duration, (this.#scroller.scrollLeft + x) / this.#scale);
  }

  fit(fits) {
    this.#fits = fits;
    this.#drawSoon();
  }

  // The view follows the playhead, unless it has been scrolled away from it.
  moveTo(time) {
    const { scrollLeft, clientWidth } = this.#scroller;
    const isInView = (at, margin) => at * this.#scale >= scrollLeft - 1 && at * this.#scale <= scrollLeft + clientWidth - margin;
    const follows = isInView(this.playhead, 0) && !isInView(time, END_MARGIN);
    this.playhead = time;
    this.#resize();
    if (follows) this.#scroller.scrollLeft = time * this.#scale - END_MARGIN;
    this.#drawSoon();
  }

  get #duration() {
    return Math.max(this.frames.at(-1)?.time ?? 0, this.events.at(-1)?.time ?? 0);
  }

  // In pixels a second.
  get #scale() {
    const fitted = (this.#scroller.clientWidth - END_MARGIN) / Math.max(1, this.#duration);
    return this.#fits ? fitted : PIXELS_PER_S;
  }

  #resize() {
    const width = this.#scroller.clientWidth;
    this.#canvas.style.width = `${width}px`;
    this.#canvas.parentElement.style.width = `${Math.max(width, Math.floor(this.#duration * this.#scale + END_MARGIN))}px`;
  }

  #drawSoon() {
    if (this.#isDrawDue) return;
    this.#isDrawDue = true;
    requestAnimationFrame(() => {
      this.#isDrawDue = false;
      this.#resize();
      this.#draw();
    });
  }

  #draw() {
    const canvas = this.#canvas, { clientWidth: width, clientHeight: height } = canvas;
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    const pen = canvas.getContext("2d"), ink = getComputedStyle(canvas).color;
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "12px system-ui, sans-serif";
    const scale = this.#scale, left = this.#scroller.scrollLeft / scale, right = left + width / scale;
    const split = 0.52 * height, middle = split / 2 + 10, floor = height - AXIS_HEIGHT;
    const x = time => (time - left) * scale, y = probability => floor - probability * (floor - split - 12);
    const box = (colour, alpha, ...place) => {
      Object.assign(pen, { fillStyle: colour, globalAlpha: alpha }).fillRect(...place);
    };

    const tickS = TICKS_S.find(seconds => seconds * scale >= MIN_TICK_GAP) ?? TICKS_S.at(-1);
    for (let second = Math.floor(left / tickS) * tickS; second < right; second += tickS) {
      box(ink, 0.07, x(second), 0, 1, height);
      pen.globalAlpha = 0.6;
      pen.fillText(`${second} s`, x(second) + 4, height - 6);
    }
    for (const probability of [0, 1]) box(ink, 0.15, 0, y(probability), width, 1);

    const columns = this.#columns(left, right, scale);
    for (const { start, end, loudest, playback } of columns) {
      const from = Math.round(x(start)), wide = Math.round(x(end)) - from;
      if (loudest.state !== "silence") box(IN_A_TURN, 0.13, from, 0, wide, split);
      if (playback) box(AGENT_SPEAKS, 0.9, from, split - 4, wide, 4);
      const reach = Math.max(0.5, 10 ** ((loudest.loudness - this.peakDb) / 20) * (split / 2 - 16));
      box(ink, 0.8, from, middle - reach, Math.max(1, wide - 2), 2 * reach);
    }
    for (const [name, [, colour]] of Object.entries(CURVES)) {
      Object.assign(pen, { strokeStyle: colour, globalAlpha: 1, lineWidth: name === "p_end" ? 2.5 : 1.25 }).beginPath();
      for (const { end, loudest } of columns) pen.lineTo(x(end), y(loudest[name]));
      pen.stroke();
    }

    pen.textAlign = "right";
    let labelledUntil = 0;
    for (const { type, time } of this.events.filter(event => event.type in MARKS && event.time >= left)) {
      if (time > right + 2) break;
      box(MARKS[type], 1, x(time) - 1, 0, 2, floor);
      if (x(time) - 5 - pen.measureText(type).width > labelledUntil) pen.fillText(type, x(time) - 5, 14);
      labelledUntil = x(time);
    }
    if (this.frames.length) box(ink, 0.6, x(this.playhead), 0, 1, floor);
  }

  // The frames in view, in groups at least a pixel wide, each standing as its loudest.
  #columns(left, right, scale) {
    const size = Math.ceil(1 / (STEP_S * scale)), columns = [];
    const last = Math.min(this.frames.length, Math.ceil(right / STEP_S) + 1);
    for (let first = Math.max(0, Math.floor(left / STEP_S) - 1); first < last; first += size) {
      const group = this.frames.slice(first, first + size);
      const loudest = group.reduce((one, other) => other.loudness > one.loudness ? other : one);
      columns.push({ start: first * STEP_S, end: group.at(-1).time, loudest, playback: this.playback[first] });
    }
    return columns;
  }
}
