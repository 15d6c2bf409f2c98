// Power over time, stacked by appliance. An interval is selected by dragging, or with Shift and the arrow keys.

import { moment, spell, interval, wall } from "./clock.js";
import { REMAINDER, amountRow, colour, inOrder, largestFirst, meter, watts } from "./figures.js";
import { ask, el, number } from "./page.js";
import { Stack } from "./stack.js";

const LEAST_DRAG_PX = 6;
const DAY_S = 86400;

export class Plot {
  #box;
  #onSelect;
  #stack;
  #empty = el("div", { className: "empty soft" });
  #band = el("div", { className: "band", hidden: true });
  #tip = el("div", { className: "tip", hidden: true, role: "status" });
  #data;
  #asked = 0;
  #anchor;
  #cursor;
  #marked;

  // `onSelect` is called with the Unix times of an interval that the person has chosen.
  constructor(box, onSelect) {
    this.#box = Object.assign(box, { tabIndex: 0, role: "application", ariaLabel: "Chart of power" });
    this.#onSelect = onSelect;
    this.#stack = new Stack(box, this.#empty, this.#band);
    box.append(this.#tip);
    box.onpointerdown = (event) => this.#press(event);
    box.onpointermove = (event) => this.#data && this.#point(this.#timeAt(event));
    box.onpointerup = () => this.#release();
    box.onpointerleave = (event) => event.pointerType === "mouse" && this.#rest();
    box.onpointercancel = box.onblur = () => this.#rest();
    box.onkeydown = (event) => this.#key(event);
  }

  // Returns what was drawn, or nothing if a later call overtook this one.
  async show(from, to) {
    const turn = ++this.#asked;
    const data = await ask(`api/chart?from=${from}&to=${to}&points=${Math.max(60, Math.round(this.#box.clientWidth / 1.7))}`);
    if (turn !== this.#asked) return undefined;
    this.#data = { ...data, from, to };
    this.#draw();
    return this.#data;
  }

  clear() {
    this.#data = undefined;
    this.#stack.show();
    this.mark();
  }

  // Keep an interval highlighted.
  mark(...ends) {
    this.#marked = ends.length ? ends : undefined;
    this.#rest();
  }

  // How far across the chart a time is, from 0 to 1.
  #share(seconds) {
    const { from, to } = this.#data;
    return Math.min(Math.max((seconds - from) / (to - from), 0), 1);
  }

  #x(seconds) {
    const { offsetLeft, clientWidth } = this.#stack.chart.over;
    return offsetLeft + this.#share(seconds) * clientWidth;
  }

  #timeAt(event) {
    const { chart } = this.#stack;
    return chart.posToVal(event.clientX - chart.over.getBoundingClientRect().left, "x");
  }

  #draw() {
    const { from, to, times_s: times, step_s: step, consumed_w: total, grid_w: grid, generation_w: generation, appliances_w: appliances } = this.#data;
    const rest = total.map((power, at) => Object.values(appliances).reduce((left, series) => left - series[at], power));
    const ended = (series) => [...series, series.at(-1)]; // The last step needs a right edge too.
    const ticks = (chart, all, axis, space, apart) =>
      all.map((at) => spell(wall(at), apart >= DAY_S ? { weekday: "short", day: "numeric" } : { hour: "numeric", minute: "2-digit" }));
    this.#stack.show({
      time: true, x: [...times, times.at(-1) + step], range: [from, to], least: 100, paths: uPlot.paths.stepped({ align: 1 }),
      layers: [[REMAINDER, rest], ...inOrder(appliances)].map(([name, series]) => [colour(name), ended(series)]),
      others: [
        ["var(--sunlit)", ended(generation.map((power) => (power > 0 ? power : null))), "var(--sun)"],
        [colour("Exported"), ended(grid.map((power) => Math.min(power, 0)))],
      ],
      xAxis: { values: ticks, space: to - from > 3 * DAY_S ? 40 : 62, ...(to - from > 3 * DAY_S && { incrs: [DAY_S, 2 * DAY_S, 7 * DAY_S] }) },
      spellY: (power) => (!power ? "0" : Math.abs(power) >= 1000 ? `${(power / 1000).toLocaleString()} kW` : `${number(power)} W`),
    });
    const waiting = meter.now && to > meter.last_s;
    this.#empty.textContent = total.some((power) => power !== null) ? "" : waiting ? "It fills in minute by minute" : "No readings in this period";
    this.#highlight();
  }

  #press(event) {
    if (!this.#data || event.button) return;
    this.#box.setPointerCapture(event.pointerId);
    this.#anchor = undefined;
    this.#point(this.#timeAt(event));
    this.#anchor = this.#cursor;
  }

  #release() {
    if (this.#anchor === undefined) return;
    if (Math.abs(this.#x(this.#cursor) - this.#x(this.#anchor)) >= LEAST_DRAG_PX) this.#choose();
    this.#anchor = undefined;
  }

  #key(event) {
    if (!this.#data) return;
    const { from, to } = this.#data;
    const step = (to - from) / 144;
    const move = { ArrowLeft: -step, ArrowRight: step, PageUp: -12 * step, PageDown: 12 * step, Home: from - to, End: to - from }[event.key];
    if (move) {
      this.#cursor ??= (from + to) / 2;
      this.#anchor = event.shiftKey ? this.#anchor ?? this.#cursor : undefined;
      this.#point(this.#cursor + move);
    } else if (event.key === "Enter" && this.#selection) this.#choose();
    else if (event.key === "Escape" && this.#cursor !== undefined) this.#rest();
    else return;
    event.preventDefault();
  }

  get #selection() {
    if (this.#anchor === undefined || this.#anchor === this.#cursor) return undefined;
    return [this.#anchor, this.#cursor].sort((a, b) => a - b).map(Math.round);
  }

  #choose() {
    const chosen = this.#selection;
    this.#rest();
    this.#onSelect(...chosen);
  }

  #point(seconds) {
    this.#cursor = Math.min(Math.max(seconds, this.#data.from), this.#data.to);
    this.#tip.replaceChildren(...(this.#selection ? [el("b", {}, interval(...this.#selection))] : this.#reading()));
    this.#tip.hidden = false;
    const [x, wide] = [this.#x(this.#cursor), this.#tip.offsetWidth];
    this.#tip.style.left = `${x + wide + 12 < this.#box.clientWidth ? x + 12 : Math.max(x - wide - 12, 0)}px`;
    this.#highlight();
  }

  #reading() {
    const { times_s: times, consumed_w: total, grid_w: grid, generation_w: generation, appliances_w: appliances } = this.#data;
    const at = Math.max(times.findLastIndex((seconds) => seconds <= this.#cursor), 0);
    if (total[at] === null) return [el("b", {}, moment(this.#cursor)), " · no readings"];
    const on = largestFirst(Object.fromEntries(Object.entries(appliances).map(([name, series]) => [name, series[at]])));
    const flows = [["Solar", generation[at]], ["Exported", -grid[at]]].filter(([, power]) => power > 0);
    return [
      el("b", {}, moment(this.#cursor)), ` · ${watts(total[at])}`,
      el("ul", { className: "amounts" }, ...[...on, ...flows].map(([name, power]) => amountRow(name, "", watts(power)))),
    ];
  }

  #rest() {
    this.#anchor = this.#cursor = undefined;
    this.#tip.hidden = true;
    this.#highlight();
  }

  #highlight() {
    const ends = this.#data && (this.#selection ?? this.#marked ?? (this.#cursor !== undefined && [this.#cursor, this.#cursor]));
    this.#band.hidden = !ends;
    if (!ends) return;
    const [left, right] = ends.map((seconds) => 100 * this.#share(seconds));
    Object.assign(this.#band.style, { left: `${left}%`, width: `${right - left}%` });
  }
}
