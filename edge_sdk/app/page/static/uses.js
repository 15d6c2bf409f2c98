// The card of uses: when each appliance ran and what it cost, and what other hours would have saved.

import { moment } from "./clock.js";
import { colour, dot, kwh, looks, meter, money } from "./figures.js";
import { nameStretch } from "./naming.js";
import { $, ask, draw, duration, el } from "./page.js";

const FIRST = 8;
const MORE = 30;
const LEAST_SAVING = 0.005;
let count = FIRST;
let asked = 0;

function row(use) {
  const note = `${moment(use.start_s)} · ${duration(use.length_s)}${use.is_over ? "" : " so far"}`;
  const onclick = () => nameStretch(use.start_s, use.start_s + use.length_s);
  return el("li", {}, el("button", { className: "row", value: `${use.start_s} ${use.appliance}`, onclick },
    dot(colour(use.appliance)),
    el("span", { className: "name" }, el("b", {}, use.appliance), el("span", { className: "soft" }, note)),
    el("span", { className: "amount" }, kwh(use.kwh), use.cost === null ? "" : el("b", {}, money(use.cost)))));
}

export async function showUses() {
  const chosen = meter.own.includes($("uses-of").value) ? $("uses-of").value : "";
  draw("uses-of", meter.own, (names) => [el("option", { value: "" }, "All but fridges"), ...names.map((value) => el("option", { value }, value))]);
  $("uses-of").value = chosen;
  const turn = ++asked;
  const answer = await ask(`api/uses?count=${count}&appliance=${encodeURIComponent(chosen)}`).catch(() => {}); // The notice at the top says why.
  if (!answer || turn !== asked) return;
  $("used").hidden = !meter.own.length;
  draw("uses", [answer.uses, looks()], ([uses]) => (uses.length ? uses.map(row) : el("li", { className: "soft" }, "None yet.")));
  $("more-uses").hidden = !answer.more;
  const savings = Object.entries(answer.savings).filter(([, saved]) => saved >= LEAST_SAVING).sort((a, b) => b[1] - a[1]);
  draw("savings", [savings, looks()], () => savings.map(([name, saved]) =>
    el("p", { className: "notice good" }, `Moving ${name} to the cheapest hours would have saved ${money(saved)} in the last 30 days.`)));
}

function look(many) {
  count = many;
  showUses();
}

$("uses-of").onchange = () => look(FIRST);
$("more-uses").onclick = () => look(count + MORE);
