// The card with the chart of power: which hour, day or week it shows, and its legend.

import { addDays, isoDay, isoTime, fromIsoTime, midnight } from "./clock.js";
import { REMAINDER, colour, dot, inOrder, meter } from "./figures.js";
import { nameStretch } from "./naming.js";
import { $, draw, el } from "./page.js";
import { Plot } from "./plot.js";

const DAYS = { day: 1, week: 7 };
const plot = new Plot($("chart"), nameStretch);
let span;
let held; // A time within the chart. Without one, the chart follows the newest reading.

function range() {
  const at = held ?? meter.last_s;
  if (span === "hour") {
    const end = (Math.floor(at / 300) + 1) * 300;
    return [Math.max(end - 3600, Math.min(Math.floor(meter.first_s / 300) * 300, end - 600)), end];
  }
  return [midnight(addDays(isoDay(at), 1 - DAYS[span])), midnight(addDays(isoDay(at), 1))];
}

function go(seconds) {
  held = seconds < meter.last_s ? Math.max(seconds, meter.first_s) : undefined;
  showChart();
}

function turn(direction) {
  const at = held ?? meter.last_s;
  go(span === "hour" ? at + direction * 3600 : sameTimeOn(addDays(isoDay(at), direction * DAYS[span])));
}

const sameTimeOn = (day) => fromIsoTime(day + isoTime(held ?? meter.last_s).slice(10));

export async function showChart() {
  span ??= meter.last_s - meter.first_s < 7200 ? "hour" : "day"; // A new meter would fill only a sliver of a day.
  const [from, to] = range();
  for (const button of $("chart-spans").children) button.ariaPressed = button.value === span;
  if (document.activeElement !== $("chart-date")) $("chart-date").value = isoDay(held ?? meter.last_s);
  Object.assign($("chart-date"), { min: isoDay(meter.first_s), max: isoDay(meter.last_s) });
  $("chart-back").disabled = from <= meter.first_s;
  $("chart-on").disabled = to > meter.last_s;
  const data = await plot.show(from, to).catch(() => plot.clear()); // The notice at the top says why.
  if (!data) return;
  draw("legend", [
    ...inOrder(data.appliances_w).map(([name]) => name), REMAINDER,
    ...(data.generation_w.some((power) => power > 0) ? ["Solar"] : []),
    ...(data.grid_w.some((power) => power < 0) ? ["Exported"] : []),
  ].map((name) => [name, colour(name)]), (keys) => keys.map(([name, fill]) => el("li", {}, dot(fill), name)));
}

for (const button of $("chart-spans").children) {
  button.onclick = () => {
    span = button.value;
    showChart();
  };
}
$("chart-back").onclick = () => turn(-1);
$("chart-on").onclick = () => turn(1);
$("chart-date").onchange = ({ target }) => target.value && target.validity.valid && go(sameTimeOn(target.value));
$("type-interval").onclick = () => {
  const end = Math.floor((held ?? meter.last_s) / 60) * 60;
  nameStretch(end - 1800, end);
  $("from").focus();
};
