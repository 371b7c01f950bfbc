// Charts are laid out in percentages, so that they fit any width while their text keeps its size.

import { h, svg } from "./dom.js";
import { clock, count, date, duration, number, percent } from "./format.js";

export const share = (value, [low, high]) => (100 * (value - low)) / (high - low || 1);
export const tone = (name) => `tone-${name === "pruned" ? "filtered" : name.replaceAll(" ", "-")}`;
export const key = (name, label = name, ...more) => h("span.key", h(`i.${tone(name)}`), label, more);
const MAX_DOTS = 50; // of one line, which itself keeps every point

/** At most `most` of the items, evenly spaced from the first to the last. */
export function spread(items, most) {
  if (items.length <= most) return items;
  return Array.from({ length: most }, (_, n) => items[Math.round((n * (items.length - 1)) / (most - 1))]);
}

function stepFor(range, most) {
  const power = 10 ** Math.floor(Math.log10(range / most));
  return power * [1, 2, 5, 10].find((factor) => range / (power * factor) <= most);
}

function multiples(step, [low, high]) {
  const first = Math.ceil(low / step - 1e-9);
  const length = Math.floor(high / step + 1e-9) - first + 1;
  return Array.from({ length }, (_, n) => (first + n) * step || 0);
}

function roundRange(values, fromZero = true) {
  const ends = fromZero ? [0, ...values] : values;
  const [low, high] = [Math.min(...ends), Math.max(...ends)];
  if (high - low <= 1e-9 * Math.abs(high)) return high ? roundRange([high]) : [[0, 1], 0.5];
  const step = stepFor(high - low, 4);
  return [[Math.floor(low / step) * step, Math.ceil(high / step) * step], step];
}

function timeStepFor(span, most) {
  const steps = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400];
  return steps.find((one) => span / one <= most) ?? 86400 * Math.ceil(span / 86400 / most);
}

export function timeTicks(range, most) {
  const span = range[1] - range[0];
  const step = timeStepFor(span, most);
  const label = (time) => (span > 86400 ? date(time).slice(5, 16) : clock(time).slice(0, step < 60 ? 8 : 5));
  return multiples(step, range).map((time) => [share(time, range), label(time)]);
}

export const axis = (ticks) =>
  h(".axis", ticks.map(([at, label]) => h("span", { style: { left: `${at}%` } }, label)));

function frame(yTicks, xTicks, ...marks) {
  const rule = ([at, label]) => h(".rule", { style: { bottom: `${at}%` } }, h("span", label));
  return h(".chart", h(".plot", yTicks.map(rule), marks), axis(xTicks));
}

/**
 * Each series has `points`, and a `name` that is its tone or else a `colour` and a `label`.
 * Its intervals are a band, or with `whiskers` a bar at each point. The axes span the series `spanned`.
 */
export function lineChart(series, { rate = false, fromZero = true, bands = true, xName, shadedUpTo = 0, most = 6 }, spanned = series) {
  const all = spanned.flatMap((one) => one.points);
  const xs = [0, Math.max(1, ...all.map((point) => point.x))];
  const values = all.flatMap(({ y, low, high }) => (bands ? [y, low ?? y, high ?? y] : [y]));
  const [ys, yStep] = rate ? [[0, 1], 0.25] : roundRange(values, fromZero);
  const format = rate ? percent : number;
  const isTime = xName === "time";
  const at = (x, y) => `${share(x, xs)},${100 - share(y, ys)}`;
  const toned = ({ name }) => (name ? tone(name) : "");
  const coloured = ({ colour }) => (colour ? { "--tone": colour } : {});

  function lines(one) {
    const { points, whiskers } = one;
    const edge = (side) => points.map((point) => at(point.x, point[side] ?? point.y));
    const bars = points.map(({ x, y, low, high }) => `M${at(x, low ?? y)}L${at(x, high ?? y)}`);
    const band = () => svg("polygon", { points: [...edge("high"), ...edge("low").reverse()].join(" ") });
    return svg(
      `svg.${toned(one)}`,
      { viewBox: "0 0 100 100", preserveAspectRatio: "none", style: coloured(one) },
      bands && (whiskers ? svg("path.whiskers", { d: bars.join("") }) : band()),
      svg("polyline", { points: edge("y").join(" ") }),
    );
  }

  function dot(one, { x, y, low, high, n }) {
    const range = low === undefined || low === null ? "" : ` (${format(low, high - low)} to ${format(high, high - low)})`;
    const place = `${one.label ? `${one.label}, ` : ""}${isTime ? duration(x) : `${xName} ${number(x)}`}`;
    const tip = `${place}: ${format(y, high - low)}${range}${n ? `, ${count(n)} episodes` : ""}`;
    const style = { left: `${share(x, xs)}%`, bottom: `${share(y, ys)}%`, ...coloured(one) };
    const isFaint = one.points.length > 40 || (!bands && one.points.length > 12);
    return h(`i.dot.${toned(one)}.${isFaint ? "faint" : ""}`, { style, "data-tip": tip });
  }

  const xStep = isTime ? timeStepFor(xs[1], most) : Math.max(stepFor(xs[1], most), 1);
  const [unit, seconds] = xStep >= 3600 ? ["h", 3600] : xStep >= 60 ? ["min", 60] : ["s", 1];
  const xLabel = (x) => (isTime && x ? `${count(x / seconds)} ${unit}` : count(x));
  return frame(
    multiples(yStep, ys).map((y) => [share(y, ys), format(y, yStep)]),
    multiples(xStep, xs).map((x) => [share(x, xs), xLabel(x)]),
    shadedUpTo > 0 && h(".shaded.tone-warm-up", { style: { width: `${Math.min(share(shadedUpTo, xs), 100)}%` } }),
    series.map(lines),
    series.map((one) => spread(one.points, MAX_DOTS).map((point) => dot(one, point))),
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
