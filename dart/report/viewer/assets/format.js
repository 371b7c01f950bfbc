import { badge, h } from "./dom.js";

export const count = (n) => n.toLocaleString("en");
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const points = (share) => `${share < 0 ? "−" : share ? "+" : ""}${Math.abs(Math.round(share * 100))}`;
export const words = (name) => name.replaceAll("_", " ");

/** Only all or nothing reads as 100% or 0%. */
export function percent(share) {
  const whole = Math.round(share * 100);
  if (whole === 100 && share < 1) return ">99%";
  return whole === 0 && share > 0 ? "<1%" : `${whole}%`;
}

/** Three significant digits, or as many as show a tenth of `width`. */
export function number(value, width = 0) {
  const size = Math.abs(value);
  const needed = width > 0 && size > width ? Math.ceil(Math.log10(size / width)) + 1 : 0;
  const digits = Math.min(Math.max(needed, 3), 12);
  if (size && (size < 1e-3 || size >= 1e9)) return value.toExponential(digits - 2).replace(/\.0+e/, "e");
  const whole = Math.floor(Math.log10(size || 1)) + 1;
  return (value || 0).toLocaleString("en", { maximumSignificantDigits: Math.max(digits, whole) });
}

export const signed = (value) => `${value < 0 ? "−" : value ? "+" : ""}${number(Math.abs(value))}`;

export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 100) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  return seconds < 5400 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

export const clock = (time) => new Date(time * 1000).toLocaleTimeString("en-GB");
export const date = (time) => (time ? new Date(time * 1000).toLocaleString("sv") : "");

/** Where nothing can succeed by design, a low reward is no failure. */
export function resultOf({ outcome, reward }, run) {
  if (outcome !== "scored" || !run.has_success) return outcome;
  return reward >= run.success_at ? "success" : "failure";
}

export const resultBadge = (episode, run) => badge(resultOf(episode, run));

/** A task's id, with its instruction beside it. */
export const taskName = (target, task, instruction) => [
  h("a", { href: target }, task || "unnamed"),
  instruction && h("span.asks", { "data-tip": instruction }, instruction),
];

export const taskCell = (target, task, instruction, ...more) => h("td.task", h("div", taskName(target, task, instruction), more));
