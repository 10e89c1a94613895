// Shows one case at a time, and saves each verdict before it shows the next.

import * as player from "./player.js";
import { QUESTIONS, nameOf } from "./questions.js";
import { draw } from "./waveform.js";

const HISTORY_SHOWN = 5;
const $ = id => document.getElementById(id), canvas = document.querySelector("canvas");

let shown = null; // a case; without `kind` if it could not be fetched, and null after the last
let total = 0, isBusy = false, ahead = null, frame = 0;

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

async function ask(path, options) {
  const response = await fetch(path, options).catch(() => {
    throw new Error("turncue review has stopped. Start it again, and open the address that it prints");
  });
  if (!response.ok) throw new Error((await response.json().catch(() => ({}))).detail ?? response.statusText);
  return response;
}

async function fetchCase(number) {
  const described = await (await ask(`cases/${number}`)).json();
  return { ...described, sound: await player.decode(await (await ask(`cases/${number}/audio`)).arrayBuffer()) };
}

// One thing at a time, so that a key pressed twice cannot answer a case that nobody has heard.
async function act(action) {
  if (isBusy) return;
  $("case").ariaBusy = isBusy = $("problem").hidden = true;
  try {
    await action();
  } catch (error) {
    Object.assign($("problem"), { textContent: `${error.message}.`, hidden: false });
  } finally {
    $("case").ariaBusy = isBusy = false;
  }
}

async function show(number) {
  player.stop();
  $("case").hidden = !($("done").hidden = number !== null);
  if (number === null) return void (shown = null);
  const fetched = ahead?.number === number ? await ahead.fetching : null;
  try {
    shown = fetched ?? await fetchCase(number);
  } catch (error) {
    shown = { number };
    throw new Error(`Case ${number + 1} cannot be played: ${error.message}`);
  } finally {
    render();
  }
  ahead = number + 1 < total ? { number: number + 1, fetching: fetchCase(number + 1).catch(() => null) } : null;
  if (player.mayPlay()) listen();
}

function render() {
  const question = QUESTIONS[shown.kind];
  const isLabelled = question && shown.labelled !== "unsure";
  const texts = {
    place: `Case ${shown.number + 1} of ${total}, the most doubtful first`,
    question: question?.title ?? "Skip this one",
    hint: question?.hint,
    text: shown.text,
    id: shown.id,
    source: shown.source,
    label: isLabelled ? `${nameOf(shown.kind, shown.labelled)}, by ${shown.label_by} (${shown.label_how})` : "None",
    doubt: question && `${Math.round(100 * shown.doubt)} %`,
  };
  for (const [id, text] of Object.entries(texts)) $(id).textContent = text ?? "";
  $("text-line").hidden = !shown.text;
  $("held-out").hidden = !shown.held_out;
  $("back").disabled = shown.number === 0;
  $("skip").disabled = shown.number + 1 === total;
  $("verdicts").replaceChildren(...(question?.answers ?? []).map(({ verdict, key, name, meaning }) => {
    const button = element("button", element("kbd", key), element("span", element("b", name), element("small", meaning)));
    const state = { ariaKeyShortcuts: key, ariaPressed: verdict === shown.verdict };
    return Object.assign(button, state, { onclick: () => act(() => save(verdict)) });
  }));
  paint();
}

function paint() {
  cancelAnimationFrame(frame);
  const position = player.position();
  draw(canvas, shown, position);
  $("play").lastElementChild.textContent = position === null ? "Listen" : "Stop";
  $("play").classList.toggle("waiting", !player.mayPlay());
  if (position !== null) frame = requestAnimationFrame(paint);
}

function listen(from = 0) {
  if (shown?.sound) player.play(shown.sound, from);
  paint();
}

async function save(verdict) {
  const request = { method: "PUT", headers: { "Content-Type": "application/json" }, body: JSON.stringify({ verdict }) };
  const progress = await ask(`cases/${shown.number}`, request).then(response => response.json(), error => {
    throw new Error(`Not saved: ${error.message}`);
  });
  remember(shown, verdict, progress.corrects);
  await go(progress);
}

function remember({ number, kind, labelled }, verdict, corrects) {
  const change = labelled === "unsure" ? "had no label" : `corrects “${labelled}”`;
  const note = corrects ? change : verdict === "unsure" ? "label unchanged" : "as labelled";
  const parts = [`${number + 1}`, nameOf(kind, verdict), note].map(text => element("span", text));
  const button = Object.assign(element("button", ...parts), { onclick: () => act(() => show(number)) });
  button.classList.toggle("corrects", corrects);
  const others = [...$("history").children].filter(item => item.value !== number + 1).slice(0, HISTORY_SHOWN - 1);
  $("history").replaceChildren(Object.assign(element("li", button), { value: number + 1 }), ...others);
}

function go(progress) {
  total = progress.cases;
  for (const id of ["checked", "corrected", "gate_set", "file"]) $(id).textContent = progress[id];
  return show(progress.next);
}

function move(by) {
  const number = shown ? shown.number + by : by < 0 ? ($("history").firstChild?.value ?? 0) - 1 : -1;
  if (number >= 0 && number < total) act(() => show(number));
}

const toggle = () => player.position() === null ? listen() : player.stop();
const KEYS = { " ": toggle, ArrowLeft: () => move(-1), ArrowRight: () => move(1) };

addEventListener("keydown", event => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  // On a keyboard with another script, the key in that letter's place serves.
  const letter = /^[a-z]$/i.test(event.key) ? event.key.toUpperCase() : event.code.replace("Key", "");
  const answer = QUESTIONS[shown?.kind]?.answers.find(({ key }) => key === letter);
  if (!answer && !KEYS[event.key]) return;
  event.preventDefault();
  if (event.repeat) return;
  if (answer) act(() => save(answer.verdict));
  else KEYS[event.key]();
});
// Space is for listening, and must not also press whichever button was last clicked.
addEventListener("keyup", event => event.key === " " && event.preventDefault());
$("play").onclick = toggle;
$("back").onclick = KEYS.ArrowLeft;
$("skip").onclick = KEYS.ArrowRight;
canvas.onclick = event => shown?.sound && listen(shown.sound.duration * event.offsetX / canvas.clientWidth);
new ResizeObserver(paint).observe(canvas);
matchMedia("(prefers-color-scheme: dark)").onchange = paint;
act(async () => go(await (await ask("progress")).json()));
