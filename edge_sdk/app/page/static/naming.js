// Naming an event or an interval of time, and taking a label back.

import { onSubmit, open, send, toast } from "./actions.js";
import { fromIsoTime, isoTime, moment, interval } from "./clock.js";
import { count, kwh, meter, nameKey, watts } from "./figures.js";
import { $, draw, el } from "./page.js";
import { Plot } from "./plot.js";

const SUGGESTIONS = ["Kettle", "Fridge", "Washing machine", "Dishwasher", "Oven", "Microwave", "Heat pump", "Car"];
const preview = new Plot($("preview"), (from, to) => choose(from, to));
let subject; // { event } or { from_s, to_s }, with the guess that it `corrects` if it came as a question

export function nameEvent(event, lasted = 0) {
  subject = { event: event.id };
  $("question").textContent = `What switched ${event.delta_w > 0 ? "on" : "off"}? ${moment(event.at_s)}, ${watts(Math.abs(event.delta_w))}`;
  $("times").hidden = $("times").disabled = true;
  begin();
  look(event.at_s, event.at_s + lasted);
}

export function nameStretch(from, to, guess = "") {
  choose(from, to);
  if (guess) subject.corrects = guess;
  begin();
  look(from, to);
}

function choose(from, to) {
  subject = { from_s: from, to_s: to };
  $("question").textContent = `What was running? ${interval(from, to)}`;
  $("times").hidden = $("times").disabled = false;
  [$("from").value, $("to").value] = [from, to].map(isoTime);
  preview.mark(from, to);
}

function begin() {
  $("name").value = "";
  offer();
  preview.clear();
  open($("labelling"));
}

// The dialog shows its subject from close by, where a rough drag on a whole day can be made exact.
function look(from, to) {
  const margin = Math.max((to - from) / 2, 300);
  preview.mark(from, to);
  preview.show(from - margin, to + margin).catch(() => preview.clear());
}

function offer() {
  const typed = $("name").value.trim().toLowerCase();
  const own = meter.appliances.toSorted((a, b) => a.localeCompare(b));
  const common = own.length < SUGGESTIONS.length ? SUGGESTIONS.filter((name) => !own.some((known) => nameKey(known) === nameKey(name))) : [];
  draw("choices", [...own, ...common].filter((name) => name.toLowerCase().includes(typed)), (names) =>
    names.map((name) => el("button", { onclick: () => label(subject, name) }, name)));
}

export async function label(what, appliance) {
  const made = await send("api/label", { ...what, appliance });
  if (!made) return;
  const aside = Object.entries(made.set_aside).map(([name, examples]) => ` It sets aside ${count(examples, "example")} of ${name} with just the same look.`);
  const named = `Named ${made.appliance}: ${count(made.runs, "run")}, ${kwh(made.kwh)}.${aside.join("")}`;
  if (made.left_kwh > 0) toast(`${named} ${made.corrects} still has ${kwh(made.left_kwh)}.`, correctAllButton(made), undoButton(made));
  else toast(named, undoButton(made));
}

function correctAllButton({ corrects, appliance }) {
  const onclick = async () => (await send("api/rename", { old: corrects, new: appliance })) && toast(`${corrects} is now ${appliance}.`);
  return el("button", { className: "plain", onclick }, "Correct those too");
}

export function undoButton({ id, appliance }) {
  const onclick = async () => (await send("api/undo", { label: id })) && toast(`The label ${appliance} is undone.`);
  return el("button", { className: "plain", ariaLabel: `Undo ${appliance}`, onclick }, "Undo");
}

$("name").oninput = offer;
for (const [field, key] of [["from", "from_s"], ["to", "to_s"]]) {
  $(field).onchange = () => {
    subject[key] = $(field).value ? fromIsoTime($(field).value) : null;
    const { from_s: from, to_s: to } = subject;
    if (!(from > 0 && to > from)) return;
    $("question").textContent = `What was running? ${interval(from, to)}`;
    look(from, to);
  };
}
onSubmit("form", () => label(subject, $("name").value));
