// The dialog that sets what electricity costs, from a date on.

import { onSubmit, open, send } from "./actions.js";
import { dayName } from "./clock.js";
import { meter } from "./figures.js";
import { $, el } from "./page.js";

const FIELDS = { per_kwh: "per-kwh", standing_per_day: "standing", export_per_kwh: "export-per-kwh", topic: "price-topic", since: "since" };
const DAYS = { "": "Every day", "mon-fri": "Weekdays", "sat-sun": "Weekends" };

function addRate({ when = "23:00-07:00", per_kwh: price = "" } = {}) {
  const [hours, from = "", to = ""] = when.match(/(\d\d:\d\d)-(\d\d:\d\d)/) ?? [""];
  const own = when.replace(hours, "").trim(); // The command takes more spellings than are offered here.
  const days = el("select", { ariaLabel: "Days" },
    ...Object.entries({ [own]: own, ...DAYS }).map(([value, text]) => el("option", { value, selected: value === own }, text)));
  const [start, end] = [["From", from], ["Until", to.replace("24:", "00:")]].map(([ariaLabel, value]) => el("input", { type: "time", ariaLabel, value }));
  const amount = el("input", { ariaLabel: "Price at those times", inputMode: "decimal", placeholder: "0.12", value: price, required: true });
  const remove = el("button", { type: "button", className: "plain", ariaLabel: "Remove this rate", onclick: () => row.remove() }, "✕");
  const row = el("li", {}, days, amount, remove, start, end);
  row.rate = () => ({ when: `${days.value} ${start.value || end.value ? `${start.value}-${end.value}` : ""}`.trim() || "all", per_kwh: amount.value });
  $("rates").append(row);
  return amount;
}

function fill(tariff) {
  for (const [key, id] of Object.entries(FIELDS)) $(id).value = tariff[key] || "";
  if (tariff.per_kwh === 0) $("per-kwh").value = 0;
  $("rates").replaceChildren();
  tariff.rates?.forEach(addRate);
}

function listed(tariff) {
  const name = `From ${tariff.since ? dayName(tariff.since) : "the start"}`;
  const onclick = () => send("api/tariff", { since: tariff.since, per_kwh: "" });
  return el("li", {},
    el("button", { type: "button", className: "row", onclick: () => fill(tariff) }, `${name}: ${tariff.per_kwh} a kWh`),
    el("button", { type: "button", className: "plain danger", ariaLabel: `Remove the tariff ${name.toLowerCase()}`, onclick }, "Remove"));
}

$("set-price").onclick = () => {
  fill(meter.tariffs.at(-1) ?? {});
  $("currency").value = meter.currency;
  $("tariffs").replaceChildren(...meter.tariffs.map(listed));
  open($("pricing"));
};
$("add-rate").onclick = () => addRate().focus();
onSubmit("price-form", () => send("api/tariff", {
  ...Object.fromEntries(Object.entries(FIELDS).map(([key, id]) => [key, $(id).value.trim()])),
  rates: [...$("rates").children].map((row) => row.rate()), currency: $("currency").value,
}));
