// A table that changes only the cells whose text has changed, so a selection or the browser's own find survives.
import { $, el, pill, worded } from "./page.js";

const TONES = {
  complete: "good", online: "good", "in use": "good",
  partial: "warn", "held back": "warn", offline: "warn", suspect: "warn",
  failed: "bad", revoked: "bad", unserved: "bad",
};

// Each column has a `title`, a `text` of a row, and perhaps a `sort` key. `bare` columns need no heading on a phone.
export function table(id, columns, keyOf, onSort) {
  const heading = ({ title, sort }) =>
    el("th", { scope: "col" }, sort ? el("button", { onclick: () => onSort(sort) }, title) : title);
  const headings = columns.map(heading);
  const body = el("tbody");
  const whole = el("table", {}, el("thead", {}, el("tr", {}, ...headings)), body);
  const advice = el("p", { className: "soft" });
  $(id).append(whole, advice);
  let lines = new Map();

  function cell({ title, long, wraps, bare, tag }) {
    const made = el("td", { className: long ? "long" : wraps ? "wraps" : "" });
    if (!(long || bare || tag)) made.dataset.label = title;
    return made;
  }

  function fill(line, row) {
    columns.forEach((column, at) => {
      const text = String(column.text(row));
      const shown = line.cells[at];
      if (shown.textContent !== text) shown.replaceChildren(...(text ? [column.tag ? pill(text, TONES[text]) : text] : []));
    });
    return line;
  }

  return (rows, empty, sort = "") => {
    const before = lines;
    lines = new Map(rows.map((row) => [keyOf(row), fill(before.get(keyOf(row)) ?? el("tr", {}, ...columns.map(cell)), row)]));
    for (const [key, line] of before) if (!lines.has(key)) line.remove();
    let next = body.firstChild;
    for (const line of lines.values()) {
      if (line === next) next = next.nextSibling;
      else body.insertBefore(line, next);
    }
    whole.hidden = !rows.length;
    advice.hidden = rows.length > 0;
    if (advice.title !== empty) Object.assign(advice, { title: empty }).replaceChildren(...worded(empty));
    columns.forEach((column, at) => {
      headings[at].ariaSort = { [column.sort]: "ascending", [`-${column.sort}`]: "descending" }[sort] ?? null;
    });
  };
}
