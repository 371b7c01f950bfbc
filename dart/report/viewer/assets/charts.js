// Charts are laid out in percentages, so that they fit any width while their text keeps its size.

import { h, svg } from "./dom.js";
import { clock, count, date, number, percent } from "./format.js";

export const share = (value, [low, high]) => (100 * (value - low)) / (high - low || 1);
export const tone = (name) => `tone-${name === "pruned" ? "filtered" : name.replaceAll(" ", "-")}`;
export const key = (name, label = name, ...more) => h("span.key", h(`i.${tone(name)}`), label, more);

function stepFor(range, most) {
  const power = 10 ** Math.floor(Math.log10(range / most));
  return power * [1, 2, 5, 10].find((factor) => range / (power * factor) <= most);
}

function multiples(step, [low, high]) {
  const first = Math.ceil(low / step - 1e-9);
  const length = Math.floor(high / step + 1e-9) - first + 1;
  return Array.from({ length }, (_, n) => (first + n) * step || 0);
}

function roundRange(values) {
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  if (low === high) return [[0, 1], 0.5];
  const step = stepFor(high - low, 4);
  return [[Math.floor(low / step) * step, Math.ceil(high / step) * step], step];
}

export function timeTicks(range, most) {
  const span = range[1] - range[0];
  const steps = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400];
  const step = steps.find((one) => span / one <= most) ?? 86400 * Math.ceil(span / 86400 / most);
  const label = (time) => (span > 86400 ? date(time).slice(5, 16) : clock(time).slice(0, step < 60 ? 8 : 5));
  return multiples(step, range).map((time) => [share(time, range), label(time)]);
}

export const axis = (ticks) =>
  h(".axis", ticks.map(([at, label]) => h("span", { style: { left: `${at}%` } }, label)));

function frame(yTicks, xTicks, ...marks) {
  const rule = ([at, label]) => h(".rule", { style: { bottom: `${at}%` } }, h("span", label));
  return h(".chart", h(".plot", yTicks.map(rule), marks), axis(xTicks));
}

/** Each series is {name, points}, and may have `whiskers` in place of a band. */
export function lineChart(series, { rate = false, xName, most = 6 }) {
  const all = series.flatMap((one) => one.points);
  const xs = [0, Math.max(1, ...all.map((point) => point.x))];
  const values = all.flatMap(({ y, low = y, high = y }) => [low, high]);
  const [ys, yStep] = rate ? [[0, 1], 0.25] : roundRange(values);
  const format = rate ? percent : number;
  const at = (x, y) => `${share(x, xs)},${100 - share(y, ys)}`;

  function lines({ name, points, whiskers }) {
    const edge = (side) => points.map((point) => at(point.x, point[side] ?? point.y));
    const bars = points.map(({ x, low, high }) => `M${at(x, low)}L${at(x, high)}`);
    return svg(
      `svg.${tone(name)}`,
      { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
      whiskers
        ? svg("path.whiskers", { d: bars.join("") })
        : svg("polygon", { points: [...edge("high"), ...edge("low").reverse()].join(" ") }),
      svg("polyline", { points: edge("y").join(" ") }),
    );
  }

  function dot(name, { x, y, low, high, n }, faint) {
    const range = low === undefined ? "" : ` (${format(low)} to ${format(high)})`;
    const tip = `${xName} ${number(x)}: ${format(y)}${range}${n ? `, ${count(n)} episodes` : ""}`;
    const style = { left: `${share(x, xs)}%`, bottom: `${share(y, ys)}%` };
    return h(`i.dot.${tone(name)}.${faint ? "faint" : ""}`, { style, "data-tip": tip });
  }

  return frame(
    multiples(yStep, ys).map((y) => [share(y, ys), format(y)]),
    multiples(Math.max(stepFor(xs[1], most), 1), xs).map((x) => [share(x, xs), count(x)]),
    series.map(lines),
    series.map(({ name, points }) => points.map((point) => dot(name, point, points.length > 40))),
  );
}

/** Episodes that ended in each stretch of time, as a rate for each minute. */
export function throughputChart({ start, end, scored, fault }, ...overlay) {
  const width = (end - start) / scored.length;
  const [ys, step] = roundRange(scored.map((n, index) => ((n + fault[index]) * 60) / width));
  const part = (name, n) => h(`i.${tone(name)}`, { style: { height: `${share((n * 60) / width, ys)}%` } });
  const bar = (n, index) =>
    h(
      "div",
      { "data-tip": `${date(start + index * width)}: ${count(n)} scored, ${count(fault[index])} faults` },
      part("fault", fault[index]),
      part("scored", n),
    );
  const ticks = multiples(step, ys).map((y) => [share(y, ys), number(y)]);
  return frame(ticks, timeTicks([start, end], 6), h(".bars", scored.map(bar)), overlay);
}

/** `parts` are [name, size] pairs. */
export function stackedBar(parts) {
  const total = parts.reduce((sum, [, size]) => sum + size, 0);
  const piece = ([name, size]) =>
    h(`i.${tone(name)}`, { style: { "flex-grow": size / total }, "data-tip": `${name}: ${percent(size / total)}` });
  return h(".stack", parts.filter(([, size]) => size).map(piece));
}
