// Draws a case: the caller above, the agent below, and the moment in question.

const AXIS = 22, TITLE = 20, BAR = 3;

export function draw(canvas, shown, position) {
  const { width, height } = canvas.getBoundingClientRect(), scale = devicePixelRatio;
  Object.assign(canvas, { width: width * scale, height: height * scale });
  if (!shown?.sound) return;
  const pen = canvas.getContext("2d"), { sound, start, end, speech, playback, kind } = shown;
  const x = time => width * (time - start) / (end - start), bottom = height - AXIS;
  const [accent, faint, mark, ink] = ["--accent", "--faint", "--mark", "--ink"].map(name => colour(canvas, name));
  const hasAgent = sound.numberOfChannels > 1 || playback.length > 0, divide = hasAgent ? 0.62 * bottom : bottom;
  const fill = (style, alpha, ...box) => Object.assign(pen, { fillStyle: style, globalAlpha: alpha }).fillRect(...box);
  const write = (text, style, ...at) => Object.assign(pen, { fillStyle: style, globalAlpha: 1 }).fillText(text, ...at);
  pen.scale(scale, scale);
  pen.font = "12px system-ui, sans-serif";

  function lane(channel, top, until, isMarked) {
    const peaks = peaksOf(sound.getChannelData(channel), Math.floor(width / BAR)), most = Math.max(...peaks, 0.05);
    const middle = (top + TITLE + until) / 2, reach = (until - top - TITLE) / 2 - 3;
    peaks.forEach((peak, index) => {
      const left = index * BAR, size = Math.max(0.5, reach * (peak / most) ** 0.7), marked = isMarked(left + 1);
      fill(marked ? accent : faint, marked ? 1 : 0.6, left, middle - size, BAR - 1, 2 * size);
    });
  }

  fill(accent, 0.1, x(speech[0]), 0, x(speech[1]) - x(speech[0]), divide);
  lane(0, 0, divide, left => left >= x(speech[0]) && left <= x(speech[1]));
  write("Caller", faint, 8, 15);
  if (hasAgent) {
    fill(faint, 0.25, 0, divide, width, 1);
    if (sound.numberOfChannels > 1) lane(1, divide, bottom, () => false);
    for (const [from, to] of playback) fill(faint, 0.35, x(from), divide + TITLE + 6, x(to) - x(from), 24);
    write(sound.numberOfChannels > 1 ? "Agent" : "Agent speaks (not recorded)", faint, 8, divide + 15);
  }
  fill(faint, 0.25, 0, bottom, width, 1);
  const every = Math.ceil(60 / (x(start + 1) - x(start)));
  for (let second = Math.ceil(start); x(second) < width - 36; second += every) {
    fill(faint, 0.6, x(second), bottom, 1, 5);
    write(`${Math.floor(second / 60)}:${String(second % 60).padStart(2, "0")}`, faint, x(second) + 3, height - 6);
  }
  if (kind === "pause") fill(mark, 1, Math.min(x(speech[1]), width - 3), 0, 3, bottom);
  if (position !== null) fill(ink, 0.8, x(start + position), 0, 1.5, bottom);
}

function peaksOf(samples, count) {
  const peaks = new Float32Array(count), perSample = count / samples.length;
  for (let index = 0; index < samples.length; index += 3) {
    const bar = Math.floor(index * perSample);
    peaks[bar] = Math.max(peaks[bar], Math.abs(samples[index]));
  }
  return peaks;
}

// A canvas does not understand light-dark(), so the element resolves it.
function colour(element, name) {
  element.style.color = `var(${name})`;
  return getComputedStyle(element).color;
}
