// How amounts look wherever they appear: units, money, each appliance's colour, and a period's breakdown.

import { el, number } from "./page.js";

export const REMAINDER = "Everything else";
const COLOURS = [
  "#2f9e77", "#3f7fd9", "#e0604f", "#8d6bd0", "#e58a2b", "#2bb3c4", "#d667a8", "#8fae2e", "#a9713f",
  "#5b68c0", "#b03a5b", "#1f7f76",
];
const FLOWS = new Map([["Solar", "var(--sun)"], ["Exported", "var(--export)"]]);

// The meter's latest status. meter.js keeps it current.
export const meter = {};

// What spellings of one name share. It only spares the person a choice: the meter decides which names are the same.
export const nameKey = (name) => name.normalize("NFKC").toLowerCase().replace(/[\s_-]/g, "");

export function colour(name) {
  const at = meter.appliances.indexOf(name);
  return at < 0 ? FLOWS.get(name) ?? "var(--rest)" : COLOURS[at] ?? `hsl(${at * 137.5} 50% 55%)`;
}

export const watts = (value) => `${number(Math.round(value) || 0)} W`;
export const kwh = (value) =>
  (value > 0 && value < 0.001 ? "< 0.001 kWh" : `${number(value, value >= 100 ? 0 : value >= 10 ? 1 : value >= 0.1 || !value ? 2 : 3)} kWh`);
export const count = (many, noun) => `${number(many)} ${noun}${many === 1 ? "" : "s"}`;

export function money(amount) {
  const { currency } = meter;
  const [sign, digits] = [amount <= -0.005 ? "−" : "", number(Math.abs(amount), 2)];
  return /\p{L}$/u.test(currency) ? `${sign}${digits} ${currency}` : `${sign}${currency}${digits}`;
}

export const inOrder = (named) => Object.entries(named).sort(([a], [b]) => meter.appliances.indexOf(a) - meter.appliances.indexOf(b));
export const dot = (background) => el("span", { className: "dot", style: { background } });
export const largestFirst = (amounts) => Object.entries(amounts).filter(([, amount]) => amount > 0).sort((a, b) => b[1] - a[1]);

export const shares = (parts) =>
  parts.filter(([, amount]) => amount > 0).map(([name, amount]) =>
    el("div", { style: { flex: `${amount * 1e6} 0 0`, background: colour(name) } }));

export const flow = (title, amount, tone = "") => el("div", { className: tone }, el("span", { className: "soft" }, title), el("b", {}, amount));

export const amountRow = (name, note, ...amounts) =>
  el("li", {}, dot(colour(name)), el("span", { className: "name" }, name, " ", note),
    ...amounts.filter(Boolean).map((amount) => el("span", { className: "amount" }, amount)));

// A part of "Everything else".
export const partRow = (what, note, ...amounts) => Object.assign(amountRow(`of which ${what}`, note, ...amounts), { className: "part" });

// Everything that `breakdown` reads but for its arguments, so that callers can tell when to draw again.
export const looks = () => [meter.appliances, meter.guesses, meter.tariffs, meter.currency];

export function breakdown(usage, totalId = "") {
  const parts = [...largestFirst(usage.appliances), [REMAINDER, usage.remainder]];
  const { cost } = usage;
  const priced = (amount) => (cost ? money(amount) : "");
  const clamped = (meter.last_reading?.generation_w ?? null) !== null;
  const solar = clamped || usage.exported > 0;
  const guess = (name) => (meter.guesses.includes(name) ? el("span", { className: "soft" }, "(a guess)") : "");
  const rows = parts.map(([name, amount]) => amountRow(name, guess(name), kwh(amount), priced(name === REMAINDER ? cost?.remainder : cost?.appliances[name])));
  if (usage.always_on > 0) rows.push(partRow("always on", "", kwh(usage.always_on), priced(cost?.always_on)));
  if (cost?.standing) rows.push(amountRow("Standing charge", "", " ", money(cost.standing)));
  return [
    el("div", { className: "headline" }, el("span", { className: "figure", id: totalId }, kwh(usage.total)),
      cost ? el("span", { className: "cost" }, money(cost.total), el("span", { className: "soft" }, solar ? " on the bill" : "")) : ""),
    el("div", { className: "flows" }, ...(solar ? [
      flow(clamped ? "Solar" : "Solar, at least", kwh(usage.generated), "sun"),
      flow("From the grid", kwh(usage.imported)),
      flow("Exported", kwh(usage.exported)),
      usage.charged > 0 ? flow("Into the battery", kwh(usage.charged)) : "",
    ] : [])),
    el("div", { className: "split", ariaHidden: "true" }, ...shares(parts)),
    el("ul", { className: "amounts" }, ...rows),
  ];
}
