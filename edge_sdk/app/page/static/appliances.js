// Putting names right: rename, merge, forget, and the labels that can be undone.

import { onSubmit, open, send, toast } from "./actions.js";
import { moment, interval } from "./clock.js";
import { colour, dot, kwh, looks, meter, nameKey } from "./figures.js";
import { undoButton } from "./naming.js";
import { $, draw, el } from "./page.js";

let editing;

const titled = (title, note) => el("span", { className: "name" }, el("b", {}, title), el("span", { className: "soft" }, note));
const others = () => meter.own.filter((name) => name !== editing);
const mergesWith = () => others().find((name) => nameKey(name) === nameKey($("new-name").value));

export function showAppliances() {
  const lifetime = new Map(Object.entries(meter.lifetime.appliances));
  const used = meter.own.map((name) => [name, lifetime.get(name) ?? 0]).sort((a, b) => b[1] - a[1]);
  draw("appliances", [used.map(([name, amount]) => [name, kwh(amount)]), looks()], ([rows]) => (rows.length
    ? rows.map(([name, amount]) => el("li", {}, el("button", { className: "row", value: name, onclick: () => edit(name) },
      dot(colour(name)), titled(name, `${amount} in all${meter.guesses.includes(name) ? " · a guess" : ""}`), el("span", { className: "link" }, "Edit"))))
    : el("li", { className: "soft" }, "None yet. Switch one on, then tap its event to name it.")));
  $("taught").hidden = !meter.labels.length;
  draw("renamings", meter.renamings, (renamings) => renamings.map(({ id, appliance, into }) =>
    el("p", { className: "help soft" }, into ? `${appliance} was merged into ${into}.` : `${appliance} was forgotten.`, bringBack(appliance, { renaming: id }))));
  draw("labels", meter.labels, (labels) => labels.map((made) =>
    el("li", {}, el("div", { className: "row" },
      titled(made.appliance, made.event ? moment(made.from_s) : interval(made.from_s, made.to_s))), undoButton(made))));
}

function bringBack(name, which = {}) {
  const onclick = async () => (await send("api/undo", which)) && toast(`${name} is back.`);
  return el("button", { className: "plain", ariaLabel: `Bring back ${name}`, onclick }, "Undo");
}

function edit(name) {
  editing = name;
  $("edit-title").textContent = `Rename ${name}`;
  $("other-names").replaceChildren(...others().map((value) => el("option", { value })));
  $("new-name").value = name;
  explain();
  open($("editing"));
  $("new-name").select();
}

function explain() {
  const other = mergesWith();
  $("rename").textContent = other ? "Merge" : "Rename";
  $("rename-note").textContent = other
    ? `${editing} becomes part of ${other}, with all its energy and labels.`
    : "To merge two appliances, give this one the other’s name.";
}

$("new-name").oninput = explain;
onSubmit("rename-form", async () => {
  const other = mergesWith();
  const renamed = await send("api/rename", { old: editing, new: other ?? $("new-name").value });
  if (renamed) toast(`${editing} is now ${renamed.appliance}.`, other ? bringBack(editing) : "");
});
$("forget").onclick = () => {
  $("editing").close();
  $("forget-title").textContent = `Forget ${editing}?`;
  open($("forgetting"));
};
$("really-forget").onclick = async () => (await send("api/forget", { appliance: editing })) && toast(`${editing} is forgotten.`, bringBack(editing));
