// kWh for each day of a month or each month of a year.

import { dayName, isoDay, midnight, spell } from "./clock.js";
import { REMAINDER, breakdown, colour, inOrder, kwh, looks, meter } from "./figures.js";
import { $, ask, draw, el } from "./page.js";
import { Stack } from "./stack.js";

const MONTH = { month: "long", year: "numeric" };
const columns = el("div", { id: "columns", className: "columns" }); // A button over each bar, for a finger or a key.
const stack = new Stack($("bars"), columns);
let by = "day";
let back = 0; // Months or years before the newest reading.
let chosen; // The bar whose breakdown shows. Without one it is that of all the bars.
let shown;
let asked = 0;

function sheet() {
  const [year, month] = isoDay(meter.last_s).split("-").map(Number);
  const date = (page, at = 0) => new Date(by === "day" ? Date.UTC(year, month - 1 - page, 1 + at) : Date.UTC(year - page, at));
  const [first, next] = [date(back), date(back - 1)];
  const bars = Array.from({ length: by === "day" ? (next - first) / 864e5 : 12 }, (_, at) => date(back, at));
  return {
    from: midnight(first), to: midnight(next),
    title: spell(first, by === "day" ? MONTH : { year: "numeric" }),
    bars: bars.map((start, at) => {
      const key = start.toISOString().slice(0, by === "day" ? 10 : 7);
      if (by === "day") return { key, name: dayName(key), tick: at % 7 ? "" : String(at + 1) };
      return { key, name: spell(start, MONTH), tick: spell(start, { month: "narrow" }) };
    }),
  };
}

export async function showEnergy() {
  const [page, turn] = [sheet(), ++asked];
  const answer = await ask(`api/energy?by=${by}&from=${page.from}&to=${page.to}`).catch(() => {}); // The notice at the top says why.
  if (!answer || turn !== asked) return;
  shown = { ...page, ...answer };
  for (const button of $("energy-periods").children) button.ariaPressed = button.value === by;
  $("energy-title").textContent = page.title;
  $("energy-back").disabled = page.from <= meter.first_s;
  $("energy-on").disabled = !back;
  $("export").href = `energy.csv?by=${by}`;
  drawBars();
  showChosen();
}

function drawBars() {
  const usages = shown.bars.map(({ key }) => shown.periods[key]);
  const each = (amount) => usages.map((usage) => (usage ? amount(usage) ?? 0 : null));
  const focused = columns.contains(document.activeElement) && document.activeElement.value;
  columns.replaceChildren(...shown.bars.map(({ key, name }, at) => {
    const title = usages[at] && `${name}: ${kwh(usages[at].total)}`;
    const onclick = () => {
      chosen = chosen === key ? undefined : key;
      showChosen();
    };
    return title ? el("button", { value: key, title, ariaLabel: title, onclick }) : el("div");
  }));
  const x = [...usages.keys()];
  const own = (usage, name) => (Object.hasOwn(usage.appliances, name) ? usage.appliances[name] : 0);
  stack.show({
    time: false, x, range: [-0.5, x.length - 0.5], least: 0.02, paths: uPlot.paths.bars({ size: [0.74] }),
    layers: [
      [colour(REMAINDER), each((usage) => usage.remainder)],
      ...inOrder(shown.whole.appliances).map(([name]) => [colour(name), each((usage) => own(usage, name))]),
    ],
    others: [["var(--sunlit)", each((usage) => usage.generated).map((amount) => amount || null), "var(--sun)"]],
    xAxis: { splits: () => x, values: () => shown.bars.map(({ tick }) => tick) },
    spellY: (amount) => (amount ? `${amount.toLocaleString()} kWh` : "0"),
  });
  if (focused) columns.querySelector(`[value="${focused}"]`)?.focus({ preventScroll: true });
}

function showChosen() {
  const bar = shown.bars.find(({ key }) => key === chosen && shown.periods[key]);
  for (const button of columns.querySelectorAll("button")) button.ariaPressed = button.value === bar?.key;
  draw("period", [bar?.name ?? shown.title, bar ? shown.periods[chosen] : shown.whole, looks()],
    ([title, usage]) => [el("h3", {}, title), ...breakdown(usage)]);
}

function go(period, pages) {
  [by, back] = [period, Math.max(pages, 0)];
  showEnergy();
}

for (const button of $("energy-periods").children) button.onclick = () => go(button.value, 0);
$("energy-back").onclick = () => go(by, back + 1);
$("energy-on").onclick = () => go(by, back - 1);
