// The row of large figures on the overview.

import { h } from "./dom.js";
import { count, duration, number, percent, plural } from "./format.js";
import { direction, interval, measureNamed, value } from "./measures.js";

export const figure = (name, text, note, kind = "") => h(`.figure.${kind}`, h("span", name), h("b", text), h("small", note));

export function figures(page, run) {
  const evaluated = isMeasured(run) ? evaluationFigures(page.summary, run) : [];
  const gap = teachersGap(page.health.teacher_kl);
  return [(evaluated.length > 0 || gap) && h(".figures.learned", evaluated, gap), h(".figures", totals(page, run))];
}

/** A run that learns from a teacher alone may have no reward at all. */
export const isMeasured = (run) => run.has_success || run.measure === "reward";

export function evaluationFigure(name, evaluation, measure) {
  const mean = measure.ofEvaluation(evaluation);
  const { n, planned } = evaluation;
  const episodes = n < planned ? `only ${n} of ${planned}` : plural(n, "episode");
  return figure(name, value(mean, measure), `${measure.title.toLowerCase()}, ${interval(mean, measure.format)}, ${episodes}`);
}

export function changeFigure(name, change, measure, note = "") {
  const text = `${interval(change, measure.formatChange)}, on ${plural(change.n, "pair")}${note}`;
  return figure(name + measure.unit, measure.formatChange(change.difference), text, direction(change));
}

function evaluationFigures(summary, run) {
  const { evals, warmup_version: warmup } = summary;
  const measure = measureNamed(run.measure);
  const isReward = run.measure === "reward";
  const change = isReward ? summary.reward_change : summary.change;
  const byRl = isReward ? summary.rl_reward_change : summary.rl_change;
  const [first, last] = [evals[0], evals.at(-1)];
  const shown = evals.filter((one) => one === first || one === last || one.version === warmup);
  const unscored = change && first.planned - first.n + last.planned - last.n;

  function nameOf({ version }) {
    if (version === 0) return summary.policy_version || summary.fates.length ? "Before training" : "Evaluation";
    return version === warmup ? "After the warm-up" : `Evaluation of version ${count(version)}`;
  }

  return [
    ...shown.map((one) => evaluationFigure(nameOf(one), one, measure)),
    change && changeFigure("Change", change, measure, unscored ? `, ${unscored} not scored` : ""),
    byRl && changeFigure("Of that, RL added", byRl, measure),
  ].filter(Boolean);
}

function teachersGap(curve) {
  if (!curve) return null;
  const note = `KL in nats a token; ${number(curve[0].y)} at first`;
  return figure("Gap to the teacher", number(curve.at(-1).y), note);
}

function totals({ summary, throughput, time, trains }, run) {
  const { episodes } = summary;
  const attempts = episodes.scored + episodes.fault;
  const seconds = throughput && throughput.end - throughput.start - time.paused;
  const faults = [attempts ? `${percent(episodes.fault / attempts)} of attempts` : "none yet", run.retried && `${count(run.retried)} more retried`];
  return [
    overall(summary, run),
    figure("Scored", count(episodes.scored), `${count(episodes.running)} running`),
    figure("Faults", count(episodes.fault), faults.filter(Boolean).join(", ")),
    trains && figure("Version", count(summary.policy_version), "of the weights"),
    seconds > 0 &&
      figure(time.paused ? "Elapsed, without stops" : "Elapsed", duration(seconds), `${number((episodes.scored * 3600) / seconds)} scored an hour`),
  ];
}

function overall(summary, run) {
  if (summary.success_rate === null) return figure("Success", "unknown", "no episode is scored");
  const scope = summary.policy_version ? "over all versions" : `of ${count(summary.episodes.scored)} scored`;
  const note = [scope, ...leftOut(summary)].join(", ");
  return [
    run.measure === "reward" && figure("Mean reward", number(summary.mean_reward, summary.reward_high - summary.reward_low), note),
    run.has_success && figure("Success", percent(summary.success_rate), note),
  ];
}

export function leftOut({ given_up: givenUp, set_aside: setAside }) {
  const tasks = Object.keys(setAside).length;
  return [givenUp && `${count(givenUp)} given up`, tasks && `${plural(tasks, "task")} not played in full`].filter(Boolean);
}
