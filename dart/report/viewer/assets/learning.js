// The overview's curves: what was learned, and how the learner is doing.

import { key, lineChart } from "./charts.js";
import { card, empty, h } from "./dom.js";
import { isMeasured, leftOut } from "./figures.js";
import { number } from "./format.js";
import { byPeriod, measured, measureNamed } from "./measures.js";

const MAX_COMPONENTS = 12;
const MAX_WHISKERS = 40;
const METRICS = {
  entropy: "Entropy, nats",
  kl: "KL from where RL began",
  grad_norm: "Gradient norm",
  clip_fraction: "Share clipped",
  fresh_logprob_gap: "Fresh logprob gap",
  seconds: "Seconds an update",
};

/** The run's own measure comes first. */
export function curves(page, run) {
  const isReward = run.measure === "reward";
  return [
    isReward && curve(page, run, "reward"),
    run.has_success && curve(page, run, "success"),
    !isMeasured(run) && !page.health.teacher_kl && card("Gap to the teacher", "", empty("No update has ended yet.")),
    page.health.teacher_kl && metricCard("Gap to the teacher", "KL in nats a token, by version", page.health.teacher_kl),
    Object.keys(page.summary.scores).length > 0 && components(page),
    page.warmup.loss && metricCard("The warm-up", "loss on the demonstrations, by version", page.warmup.loss),
  ];
}

const xNameOf = ({ summary, success: training }) => (summary.policy_version || !training.length ? "version" : "episode");

function seriesOf(page, measure) {
  const training = byPeriod(page.success).map((period) => measured(period, measure));
  const evaluations = xNameOf(page) === "version" ? measured(page.evaluations, measure) : [];
  return [
    ...training.map((points) => ({ name: "train", points, whiskers: points.length === 1 })),
    { name: "eval", points: evaluations, whiskers: evaluations.length <= MAX_WHISKERS },
  ].filter((one) => one.points.length);
}

function curve(page, run, name) {
  const { summary, trains } = page;
  const measure = measureNamed(name);
  const series = seriesOf(page, measure);
  if (!series.length) return card(measure.title, "", empty("No episode is scored yet. A fault never counts as a failure."));
  const labels = { train: trains ? "training episodes" : "scored episodes", eval: "evaluation" };
  const note = (text) => h("p.muted", text);
  const chart = lineChart(series, { rate: measure.isRate, fromZero: false, xName: xNameOf(page), shadedUpTo: summary.warmup_version });
  return card(
    measure.title,
    `by ${xNameOf(page)}, with 95% intervals`,
    chart,
    h(".keys", [...new Set(series.map((one) => one.name))].map((one) => key(one, labels[one])), summary.warmup_version > 0 && key("warm-up")),
    leftOut(summary).length > 0 && note(`Left out: ${leftOut(summary).join(", ")}.`),
    name === "success" && run.measure === "reward" && note(`A success is a reward of at least ${summary.success_at} (rollout.success_at).`),
    !run.has_success && note("No episode has a reward of 1. For a success rate, set rollout.success_at."),
    summary.periods.slice(1).map(({ changed }) => note(`The curve breaks at a change of ${changed.join(", ")}.`)),
  );
}

function components(page) {
  const means = Object.entries(page.summary.scores);
  const chart = ([name, mean]) => {
    const options = { fromZero: false, xName: xNameOf(page), most: 3 };
    const series = seriesOf(page, measureNamed(`scores.${name}`));
    return h("div", h("h3", name, h("small", `mean ${number(mean)}`)), series.length > 0 && lineChart(series, options));
  };
  return card(
    "Components of the reward",
    `by ${xNameOf(page)}`,
    h(".multiples.components", means.slice(0, MAX_COMPONENTS).map(chart)),
    means.length > MAX_COMPONENTS && h("p.muted", `dart status --json has ${means.length - MAX_COMPONENTS} more.`),
  );
}

const metricChart = (points, most) => lineChart([{ name: "training", points }], { xName: "version", most });
const metricCard = (title, note, points) => card(title, note, metricChart(points, 6));

export function health({ teacher_kl: _, ...metrics }) {
  const chart = ([name, points]) => h("div", h("h3", METRICS[name] ?? name), metricChart(points, 3));
  const charts = Object.entries(metrics).map(chart);
  return card("Learning health", "by version", charts.length ? h(".multiples", charts) : empty("No update has ended yet."));
}
