// The lists of events: unknown ones that want a name, and all of them, back to the first.

import { toast } from "./actions.js";
import { addDays, isoDay, midnight, moment, interval } from "./clock.js";
import { colour, count, kwh, meter, watts } from "./figures.js";
import { label, nameEvent, nameStretch } from "./naming.js";
import { $, ask, draw, duration, el, pill } from "./page.js";

const MOST_QUESTIONS = 3;
const FIRST_UNKNOWN = 6;
const FIRST_EVENTS = 10;
const MORE_EVENTS = 30;
const GUESSES = { shipped: "a guess", model: "a guess", student: "the fleet’s guess" };
const GROUNDS = {
  person: "you named it", plug: "its smart plug named it", dataset: "the data set named it",
  example: "like one with that name", group: "like others with that name", pair: "it was on before",
  state: "another of its settings", "": "tap to name it", ...GUESSES,
};
let allUnknown = false;
let past; // { until, count } once the person looks beyond the newest events
let asked = 0;

export const isGuess = (event) => Object.hasOwn(GUESSES, event.by);

export const confirmButton = (event) =>
  el("button", {
    className: "pill confirm", ariaLabel: `Yes, it is ${event.appliance}`, onclick: () => label({ event: event.id }, event.appliance),
  }, "✓ Yes");

function row(event, title, badge, note, lasted) {
  const picture = event.waveform
    ? el("img", { src: `vi.png?event=${event.id}&at=${event.at_s}`, alt: "", title: "Its current against the voltage" })
    : el("span", { className: "tile", ariaHidden: "true", style: { background: colour(event.appliance) } }, event.delta_w > 0 ? "↑" : "↓");
  return el("li", {},
    el("button", { className: "row", value: event.id, onclick: () => nameEvent(event, lasted) },
      picture, el("span", { className: "name" },
        el("span", { className: "lead" }, el("b", {}, title), badge), el("span", { className: "soft" }, note))),
    isGuess(event) ? confirmButton(event) : "");
}

function eventRow(event) {
  const on = event.delta_w > 0;
  const badge = pill(`${on ? "on" : "off"} · ${watts(Math.abs(event.delta_w))}`, on ? "good" : "");
  const title = event.appliance ? `${event.appliance}${isGuess(event) ? "?" : ""}` : `Unknown ${event.group}`;
  return row(event, title, badge, [moment(event.at_s), GROUNDS[event.by]].filter(Boolean).join(" · "));
}

function unknownRow(group) {
  const title = group.length_s >= 1 ? `${watts(group.watts)} for ${duration(group.length_s)}` : watts(group.watts);
  const note = [`Unknown ${group.group}`, count(group.count, "run"), moment(group.at_s)];
  return row(group, title, pill(kwh(group.kwh), "warn"), note.filter(Boolean).join(" · "), group.length_s);
}

function questionRow({ appliance, from_s, to_s, kwh: amount }) {
  const lead = el("span", { className: "lead" }, el("b", {}, `${appliance}?`), pill(`${kwh(amount)} in a week`));
  return el("li", {},
    el("button", { className: "row", value: appliance, onclick: () => nameStretch(from_s, to_s, appliance) },
      el("span", { className: "tile", ariaHidden: "true", style: { background: colour(appliance) } }, "?"),
      el("span", { className: "name" }, lead, el("span", { className: "soft" }, interval(from_s, to_s)))),
    el("button", {
      className: "pill confirm", ariaLabel: `Yes, that was ${appliance}`, onclick: () => label({ from_s, to_s }, appliance),
    }, "✓ Yes"));
}

function drawEvents(events, more) {
  const none = past ? "No events by then. Choose a later day." : "None yet. Switch something on.";
  draw("events", [events, meter.appliances], () => (events.length ? events.map(eventRow) : el("li", { className: "soft" }, none)));
  $("older").hidden = !more;
  $("newest-events").hidden = !past;
}

export function showEvents() {
  const { unknown, events } = meter;
  $("asking").hidden = !meter.questions.length;
  draw("questions", [meter.questions.slice(0, MOST_QUESTIONS), meter.appliances], ([asked]) => asked.map(questionRow));
  $("unknown-groups").hidden = !unknown.length;
  draw("unknown", [allUnknown ? unknown : unknown.slice(0, FIRST_UNKNOWN)], ([groups]) => groups.map(unknownRow));
  $("all-unknown").hidden = unknown.length <= FIRST_UNKNOWN;
  $("all-unknown").textContent = allUnknown ? "Show fewer" : `Show all ${unknown.length}`;
  Object.assign($("events-date"), { max: isoDay(meter.last_s) });
  if (past) return;
  if (document.activeElement !== $("events-date")) $("events-date").value = isoDay(events[0]?.at_s ?? meter.last_s);
  drawEvents(events.slice(0, FIRST_EVENTS), events.length > FIRST_EVENTS);
}

// All pages are fetched again each time, since one label can rename events on any of them.
export async function showPastEvents() {
  if (!past) return;
  const turn = ++asked;
  const events = [];
  let page = await ask(`api/events?until=${past.until}`);
  events.push(...page.events);
  while (page.more && events.length < past?.count) {
    page = await ask(`api/events?before=${events.at(-1).id}`);
    events.push(...page.events);
  }
  if (past && turn === asked) drawEvents(events.slice(0, past.count), page.more || events.length > past.count);
}

function lookBack(until, many) {
  past = { until, count: many };
  showPastEvents().catch((error) => toast(error.message));
}

$("older").onclick = () => lookBack(past?.until ?? meter.events[0].at_s, (past?.count ?? FIRST_EVENTS) + MORE_EVENTS);
$("events-date").onchange = ({ target }) => target.value && lookBack(midnight(addDays(target.value, 1)), MORE_EVENTS);
$("newest-events").onclick = () => {
  past = undefined;
  showEvents();
};
$("all-unknown").onclick = () => {
  allUnknown = !allUnknown;
  showEvents();
};
