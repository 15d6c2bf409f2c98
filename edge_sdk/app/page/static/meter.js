// The meter's page: follows the meter's status, draws what is on now and the day, and keeps the other cards current.

import { send } from "./actions.js";
import { showAppliances } from "./appliances.js";
import { showChart } from "./chart.js";
import { dayName, hoursAhead, isoDay, moment, setZone, timeOfDay } from "./clock.js";
import { showFile } from "./dropping.js";
import { showEnergy } from "./energy.js";
import { confirmButton, isGuess, showEvents, showPastEvents } from "./events.js";
import { REMAINDER, amountRow, breakdown, flow, largestFirst, looks, meter, partRow, shares, watts } from "./figures.js";
import { nameEvent } from "./naming.js";
import { $, draw, duration, el, follow, number, pill, worded } from "./page.js";
import "./tariff.js";
import { showUses } from "./uses.js";

const STATUS_EVERY_MS = 1000;
const HISTORY_EVERY_MS = 5000;
const CURRENT_S = 10; // An older reading shows its age, as that of a device that reports once a minute does.
const REPLAYED_S = 3600; // Readings that arrive with dates this old come from a file.
const MOST_UNKNOWN = 3;
let history = { atMs: -Infinity };

function showNow() {
  const { now, last_reading: last } = meter;
  const replayed = now && meter.now_s - meter.last_s > REPLAYED_S;
  $("now-title").textContent = replayed ? `Replaying ${moment(meter.last_s)}` : "Now";
  $("age").textContent = now && last.age_s > CURRENT_S ? `read ${duration(last.age_s)} ago` : "";
  // With solar panels and no clamp on them, the flow to the grid is all that is measured.
  const unseen = now?.power_w < 0 && now.generation_w === null;
  $("power").textContent = now ? watts(unseen ? now.power_w : now.consumed_w) : "–";
  if (now) {
    const measured = [[now.voltage_v, 0, "V"], [now.current_a, 2, "A"], [now.mains_hz, 1, "Hz"]].filter(([value]) => value);
    $("mains").textContent = measured.map(([value, digits, unit]) => `${number(value, digits)} ${unit}`).join(" · ");
  } else {
    const at = meter.last_s < last?.at_s - REPLAYED_S ? meter.last_s : last?.at_s;
    $("mains").textContent = last ? `The last reading was ${watts(last.power_w)}, ${duration(meter.now_s - at)} ago (${moment(at)}).` : "No readings yet.";
  }
  const [own, grid] = [now?.generation_w, now?.power_w];
  draw("flows", [
    ...(own ? [[own > 0 ? "Solar" : "Into the battery", watts(Math.abs(own)), "sun"]] : []),
    ...(own || unseen ? [[grid < 0 ? "Exporting" : "From the grid", watts(Math.abs(grid))]] : []),
  ], (flows) => flows.map((each) => flow(...each)));
}

function showOn() {
  const { now } = meter;
  const parts = now ? [...largestFirst(now.appliances_w), [REMAINDER, now.remainder_w]] : [];
  draw("split", [parts, looks()], () => shares(parts));
  const rows = parts.map(([name, power]) => [power, namedRow, name, meter.on.find((event) => event.appliance === name && isGuess(event))]);
  const unnamed = (now?.on ?? []).filter((load) => !load.appliance).sort((a, b) => b.watts - a.watts).slice(0, MOST_UNKNOWN);
  for (const load of unnamed) rows.push([load.watts, unknownRow, meter.on.find(({ id }) => id === load.event)]);
  if (now?.always_on_w > 0) {
    const left = unnamed.reduce((rest, load) => rest - load.watts, now.remainder_w);
    rows.push([Math.max(Math.min(now.always_on_w, left), 0), partRow, "always on", "", "–"]);
  }
  // The rows stay while only their watts change, so that a button is not replaced under a finger.
  draw("on", [rows.map((row) => row.slice(2)), looks()], () => rows.map(([, build, ...what]) => build(...what)));
  for (const [at, [power]] of rows.entries()) $("on").children[at].lastChild.textContent = watts(power);
}

const namedRow = (name, guess) => amountRow(name, guess ? el("span", { className: "soft" }, "(a guess) ", confirmButton(guess)) : "", "–");
const unknownRow = (event) =>
  partRow("unknown", event ? el("button", { className: "pill confirm", onclick: () => nameEvent(event) }, "Name it") : "", "–");

function showDay() {
  const day = dayName(isoDay(meter.last_s));
  $("day-title").textContent = meter.now || !meter.last_reading ? day : `${day}, until ${timeOfDay(meter.last_s)}`;
  $("set-price").textContent = meter.price ? "Change price" : "Set your price";
  draw("today", [meter.last_day, looks()], () => breakdown(meter.last_day, "total"));
}

// History costs the meter more than its status, so it is fetched only when it has grown or a name has changed.
function showHistory() {
  const names = JSON.stringify([meter.labels, meter.renamings, meter.file, meter.timezone, looks()]);
  const grown = meter.last_s !== history.last_s && performance.now() - history.atMs > HISTORY_EVERY_MS;
  if (names === history.names && !grown) return;
  if (names !== history.names) showPastEvents().catch(() => {}); // The notice at the top says why.
  history = { names, last_s: meter.last_s, atMs: performance.now() };
  showChart();
  showEnergy();
  showUses();
}

function zoneNote([zone, ahead]) {
  if (!ahead) return [];
  const timezone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  return [
    `Times are on the house’s clock (${zone}), ${Math.abs(ahead)} h ${ahead > 0 ? "ahead of" : "behind"} this device. `,
    el("button", { className: "plain", onclick: () => send("api/zone", { timezone }) }, `The house is in ${timezone}`),
  ];
}

function show(status) {
  setZone(status.timezone);
  Object.assign(meter, status);
  const { fleet } = meter;
  draw("fleet", fleet, () => pill(fleet.summary, !fleet.joined ? "" : fleet.connected ? "good" : "warn"));
  $("sharing").hidden = !fleet.joined;
  const idle = fleet.waiting_for.replace(/^./, (first) => first.toUpperCase());
  draw("privacy", [fleet.privacy, idle].filter(Boolean), (texts) => texts.map((text) => el("p", {}, ...worded(text))));
  draw("hints", meter.hints, (hints) => hints.map((hint) => el("p", { className: "notice warn" }, ...worded(hint))));
  draw("zone", [meter.timezone, hoursAhead()], zoneNote);
  draw("alerts", meter.alerts, (alerts) => alerts.map(({ message }) => el("p", { className: "notice bad" }, message)));
  showFile();
  showNow();
  showOn();
  showDay();
  showEvents();
  showAppliances();
  showHistory();
}

const refresh = follow("api/status", STATUS_EVERY_MS, show, () => {
  $("now-title").textContent = "Last seen";
  $("age").textContent = "";
  history = { atMs: -Infinity };
});
document.addEventListener("changed", refresh);
