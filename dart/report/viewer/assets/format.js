import { badge } from "./dom.js";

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

export function number(value) {
  const size = Math.abs(value);
  if (size && (size < 1e-3 || size >= 1e6)) return value.toExponential(1).replace(".0e", "e");
  return count(size >= 100 ? Math.round(value) : Number(value.toPrecision(3)));
}

export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 100) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  return seconds < 5400 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

export const clock = (time) => new Date(time * 1000).toLocaleTimeString("en-GB");
export const date = (time) => (time ? new Date(time * 1000).toLocaleString("sv") : "");

export function resultOf({ outcome, reward }, run) {
  if (outcome !== "scored") return outcome;
  return reward >= run.success_at ? "success" : "failure";
}

export const resultBadge = (episode, run) => badge(resultOf(episode, run));
