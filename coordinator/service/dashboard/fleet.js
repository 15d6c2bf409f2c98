import { chart } from "./chart.js";
import { $, draw, el, follow, number, pill, when, worded } from "./page.js";
import { table } from "./table.js";

const MOST_METERS = 500;
const bytes = (count) => (count < 1e6 ? `${number(count / 1e3)} kB` : `${number(count / 1e6, 1)} MB`);
const sum = (counts) => Object.values(counts).reduce((total, count) => total + count, 0);

const percent = (share) => `${number(100 * share)}%`;
const heard = ({ meter_counts: { online, suspect, unserved } }) => online + suspect + unserved;

function modelOf({ model, student, refused, fetching }) {
  if (model === null) return "";
  const held = [model && `version ${model}`, student && `student ${student}`].filter(Boolean).join(", ") || "none yet";
  return [held, refused && `refused ${refused}`, fetching && `fetching ${fetching}`].filter(Boolean).join(", ");
}

const METERS = [
  { title: "Name", sort: "name", bare: true, wraps: true, text: (meter) => meter.name },
  { title: "State", sort: "state", tag: true, text: (meter) => meter.state },
  { title: "Id", sort: "id", bare: true, text: (meter) => meter.id },
  { title: "Group", sort: "group", bare: true, wraps: true, text: (meter) => meter.group },
  { title: "Model", sort: "model", text: modelOf },
  { title: "Examples", sort: "ready", text: (meter) => (meter.ready ? "on offer" : "") },
  { title: "Last heard", sort: "seen_s", text: (meter) => (meter.online ? "now" : meter.seen_s ? when(meter.seen_s) : "") },
  { title: "Sent", sort: "bytes_up", text: (meter) => (meter.bytes_up ? bytes(meter.bytes_up) : "") },
  { title: "Received", sort: "bytes_down", text: (meter) => (meter.bytes_down ? bytes(meter.bytes_down) : "") },
  { title: "Problem", long: true, text: (meter) => meter.problem },
];

const showMeters = table("meters", METERS, (meter) => meter.id, (sort) => {
  $("sort").value = $("sort").value === sort ? `-${sort}` : sort;
  search();
});

const showModels = table("models", [
  { title: "Version", text: (model) => model.version },
  { title: "Method", bare: true, text: (model) => model.track },
  { title: "State", tag: true, text: (model) => model.state },
  { title: "Made", bare: true, text: (model) => when(model.at_s) },
  { title: "In the homes", text: (model) => (model.homes ? `${number(model.home_score, 2)} in ${model.homes}` : "") },
  { title: "Validation", text: (model) => (model.score === null ? "" : number(model.score, 3)) },
  { title: "Meters using it", text: (model) => (model.meters ? number(model.meters) : "") },
  { title: "Size", text: (model) => bytes(model.bytes) },
  { title: "Detail", long: true, text: (model) => model.note },
], (model) => model.version);

const showRounds = table("rounds", [
  { title: "Round", text: (round) => round.number },
  { title: "Method", bare: true, text: (round) => round.method },
  { title: "Outcome", tag: true, text: (round) => round.outcome },
  { title: "Started", bare: true, text: (round) => when(round.started_s) },
  { title: "Meters", text: (round) => `${round.counted} of ${round.called}` },
  { title: "Took", text: (round) => (round.seconds === null ? "" : `${number(round.seconds, 1)} s`) },
  { title: "Detail", long: true, text: (round) => round.detail },
], (round) => round.number);

function notices(fleet) {
  const waiting = Object.entries(fleet.waiting).filter(([group]) => !(group in fleet.stuck));
  const outside = fleet.outside_vocabulary.join(", ");
  return [
    [fleet.role === "standby" ? "plain" : "bad", fleet.problem],
    ...Object.entries(fleet.faults).map(([method, why]) => ["bad", `${method} has stopped training: ${why}`]),
    [heard(fleet) ? "warn" : "bad", fleet.outage],
    ...fleet.held_up.map((why) => ["warn", why]),
    ...Object.entries(fleet.stuck).map(([group, why]) => ["warn", `${group} is stuck: ${why}`]),
    ...fleet.warnings.map((warning) => ["warn", warning]),
    ...Object.entries(fleet.too_small).map(([group, why]) => ["warn", `${group} has ${why}.`]),
    ...fleet.held_back.map((model) => ["warn", `Not in use: ${model}.`]),
    ["warn", outside && `The vocabulary lacks ${outside}, which count as wrong in validation. \`${fleet.vocabulary_command} --add NAME\` adds one.`],
    ...Object.entries(fleet.short_of_holders).map(([group, names]) => ["plain", `${group}: too few homes hold ${names.join(", ")}.`]),
    ...fleet.exact_methods.map((method) => ["plain", `${method} uses exact sums, with no privacy noise.`]),
    ...waiting.map(([group, why]) => ["plain", `${group} waits: ${why}`]),
    ...Object.entries(fleet.wanted_names).map(([name, homes]) =>
      ["plain", `${homes} homes want the name “${name}”. \`${fleet.vocabulary_command} --add NAME\` adds it.`]),
  ].filter(([, text]) => text);
}

function gain({ gains, validation }) {
  const [best] = Object.entries(gains).sort(([, one], [, other]) => other.score - one.score);
  if (!best) return ["–", "no model has been scored yet", ""];
  const [track, { score, shipped }] = best;
  const points = Math.round(100 * (score - shipped));
  return [
    `${points > 0 ? "+" : ""}${points} points`,
    `${track} names ${percent(score)}, the shipped model ${percent(shipped)}`,
    validation === "simulated" ? "of simulated appliances, which says little of real homes" : "of the validation set",
  ];
}

function budget({ budget_left: { median, least }, exact_methods }) {
  if (median === undefined) return ["–", "no meter has reported yet", ""];
  const exact = exact_methods.length ? "exact sums have no budget" : "";
  return [percent(median), `of a year’s in the median home; the least is ${percent(least)}`, exact];
}

function figures(fleet) {
  const { unserved, offline } = fleet.meter_counts;
  const since = fleet.since_s ? `since the coordinator started, ${when(fleet.since_s)}` : "";
  const refused = Object.entries(fleet.refused).map(([kind, times]) => `${number(times)} ${kind}`).join(", ");
  return [
    ["Meters online", number(heard(fleet)), `of ${number(heard(fleet) + offline)} enrolled`, unserved ? `${number(unserved)} cannot be served` : ""],
    ["Gain over the shipped model", ...gain(fleet)],
    ["Privacy budget left", ...budget(fleet)],
    ["Rounds", number(sum(fleet.round_counts)), `${number(fleet.round_counts.failed ?? 0)} failed`, "since the fleet began"],
    ["Traffic", bytes(fleet.bytes_up + fleet.bytes_down), `${bytes(fleet.bytes_up)} from meters, ${bytes(fleet.bytes_down)} to them`, since],
    ["Messages refused", number(sum(fleet.refused)), refused, since],
  ];
}

// The tiles are made once, and only their text changes.
const tiles = Array.from({ length: 6 }, () =>
  el("section", {}, el("h2"), ...["figure", "soft", "soft"].map((className) => el("div", { className }))));
$("figures").append(...tiles);

function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function showScores(fleet) {
  const scored = fleet.models.filter((model) => model.score !== null || model.homes).reverse();
  const tracks = [...new Set(scored.map((model) => model.track))].sort();
  const validation = fleet.validation === "simulated" ? "simulated appliances, which says little of real homes" : fleet.validation;
  $("scores").hidden = !scored.length;
  draw("charts", scored.map(({ meters, ...model }) => model), (models) =>
    tracks.map((track) => chart(track, models.filter((model) => model.track === track))));
  const meaning = `In the homes: the meters’ own accuracy (F1 for watts) on examples kept out of training, and how many
    homes gave one. Validation: accuracy on ${validation}.`;
  const distillation = fleet.distillation && ` Distillation: ${fleet.distillation}.`;
  draw("meaning", fleet.models.length ? meaning + distillation : "", worded);
}

const firstSteps = (fleet) =>
  `No meter yet. \`${fleet.invite_command}\` prints an invite, and \`edge-sdk join INVITE\` on the meter takes it up. ` +
  `To try the fleet with simulated meters, run \`${fleet.simulate_command}\`.`;

function show(fleet) {
  const known = sum(fleet.meter_counts);
  draw("broker", [fleet.broker, fleet.problem], ([url, problem]) => (url ? pill(url, problem ? "bad" : "good") : []));
  draw("notices", notices(fleet), (all) => all.map(([tone, text]) => el("p", { className: `notice ${tone}` }, ...worded(text))));
  figures(fleet).forEach((texts, at) => texts.forEach((text, line) => write(tiles[at].children[line], text)));
  showScores(fleet);
  showMeters(fleet.meters, known ? "No meter matches." : firstSteps(fleet), $("sort").value);
  const more = fleet.meters_found > fleet.meters.length ? `the first ${number(fleet.meters.length)} of ` : "";
  write($("shown"), known ? `${more}${number(fleet.meters_found)}${fleet.meters_found < known ? ` out of ${number(known)}` : ""}` : "");
  showModels(fleet.models, "No model yet.");
  showRounds(fleet.rounds, "No round yet. One starts when enough meters have labelled examples.");
}

$("sort").append(el("option", { value: "" }, "In order of invite"), ...METERS.filter(({ sort }) => sort).flatMap(({ title, sort }) =>
  [el("option", { value: sort }, `${title} ↑`), el("option", { value: `-${sort}` }, `${title} ↓`)]));

// The page's own address holds the search, so that a reload or a link keeps it.
const SEARCH = ["find", "sort"];
for (const id of SEARCH) $(id).value = new URLSearchParams(location.search).get(id) ?? "";

function search() {
  const query = new URLSearchParams(SEARCH.map((id) => [id, $(id).value]).filter(([, value]) => value));
  history.replaceState(null, "", Object.assign(new URL(location), { search: query }));
  refresh();
}

// `fetch` reads the address anew each time, so the next refresh carries the present search.
const address = {
  toString: () => `api/status?${new URLSearchParams({ find: $("find").value, sort: $("sort").value, limit: MOST_METERS })}`,
};
const refresh = follow(address, 3000, show);
$("find").oninput = $("sort").onchange = search;
