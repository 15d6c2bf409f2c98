// Amounts over time, stacked by appliance and drawn by uPlot. Both the chart of power and the bars of energy are one.

import { zoneName } from "./clock.js";

const css = (colour) => colour.replace(/var\((.+)\)/, (_, name) => getComputedStyle(document.body).getPropertyValue(name));
const dark = matchMedia("(prefers-color-scheme: dark)");

export class Stack {
  #box;
  #sheet;
  #overlay;
  chart;

  // `overlay` is laid over the area within the axes.
  constructor(box, ...overlay) {
    [this.#box, this.#overlay] = [box, overlay];
    new ResizeObserver(() => this.show(this.#sheet)).observe(box);
    dark.addEventListener("change", () => this.show(this.#sheet));
  }

  // A sheet has `x` and its `range`, `layers` to stack and `others` to draw from zero (each a colour and its values,
  // and perhaps the colour of an outline), uPlot's `paths`, the `least` top, and how to spell the axes' values.
  show(sheet) {
    this.#sheet = sheet;
    this.chart?.destroy();
    this.chart = undefined;
    if (!sheet || !this.#box.clientWidth) return;
    let height = sheet.x.map(() => 0);
    const tops = sheet.layers.map(([fill, values]) => {
      height = height.map((below, at) => (values[at] === null ? below : below + Math.max(values[at], 0)));
      return [fill, height];
    });
    const drawn = [...sheet.others, ...tops.reverse()]; // The highest first, so that each lower one covers a part of it.
    const axis = { stroke: css("var(--soft)"), font: "11px system-ui", ticks: { show: false }, gap: 4 };
    // Room for the longest label, at 7 px a character. Cut off, "0.008 kWh" would read as 8.
    const widest = (_, labels) => Math.max(54, ...(labels ?? []).map((label) => 7 * label.length + 4));
    this.chart = new uPlot({
      width: this.#box.clientWidth, height: this.#box.clientHeight, padding: [10, 16, 0, 0],
      legend: { show: false }, cursor: { show: false }, select: { show: false },
      tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), zoneName()),
      scales: {
        x: { time: sheet.time, range: sheet.range },
        y: { range: (_, low, high) => [Math.min(low, 0) * 1.05, Math.max(high, sheet.least) * 1.05] },
      },
      axes: [
        { ...axis, size: 24, grid: { show: false }, ...sheet.xAxis },
        { ...axis, size: widest, space: 36, grid: { stroke: css("var(--line)"), width: 1 }, values: (_, all) => all.map(sheet.spellY) },
      ],
      series: [{}, ...drawn.map(([fill, , outline]) => ({
        fill: css(fill), stroke: outline && css(outline), width: outline ? 2 : 0, paths: sheet.paths, points: { show: false },
      }))],
    }, [sheet.x, ...drawn.map(([, values]) => values)], this.#box);
    this.chart.over.append(...this.#overlay);
  }
}
