import { link } from "./address.js";
import { key, lineChart, stackedBar, throughputChart } from "./charts.js";
import { badge, card, empty, h, table } from "./dom.js";
import { count, duration, number, percent, plural, points, words } from "./format.js";

const HEALTH = {
  entropy: "Entropy, nats",
  kl: "KL from where RL began",
  teacher_kl: "KL to the teacher",
  grad_norm: "Gradient norm",
  clip_fraction: "Share clipped",
  fresh_logprob_gap: "Sampler–learner gap",
  seconds: "Seconds an update",
};

export function overview(page) {
  const { summary, time, throughput } = page;
  return [
    summary.error && h(".alert", h("b", "The run stopped: "), summary.error.message, " ", link("/faults", "See the faults")),
    time && h(".verdict", h("b", time.sentence), " ", time.advice),
    h(".figures", figures(page)),
    h(
      ".grid",
      success(page),
      throughput &&
        card("Throughput", "episodes a minute", throughputChart(throughput), h(".keys", key("scored"), key("fault"))),
      time?.shares.length > 0 && timeSpent(time),
      fates(summary),
      page.trains && health(page.health),
      page.parts.length > 0 && card("Supervisor tree", "since the latest start", h("ul.tree", page.parts.map(part))),
    ),
  ];
}

function figures({ summary, throughput, time, trains }) {
  const { episodes, evals, change, rl_change: rl, success_rate: rate } = summary;
  const figure = (name, value, note) => h(".figure", h("span", name), h("b", value), h("small", note));
  const [last, seconds] = [evals.at(-1), throughput && throughput.end - throughput.start - time.paused];
  const attempts = episodes.scored + episodes.fault;
  const scope = summary.policy_version ? "over all versions" : `of ${count(episodes.scored)} scored`;
  const unscored = change && evals[0].planned - evals[0].n + last.planned - last.n;
  return [
    last && figure(`Evaluation, version ${last.version}`, percent(last.success_rate), evaluated(last)),
    change &&
      figure("Change, in points", points(change.difference), `${points(change.low)} to ${points(change.high)}, paired${unscored ? `, ${unscored} not scored` : ""}`),
    rl && figure("RL added, in points", points(rl.difference), `${points(rl.low)} to ${points(rl.high)}, after the warm-up`),
    rate === null
      ? figure("Success", "unknown", "no episode is scored")
      : figure("Success", percent(rate), [scope, ...leftOut(summary)].join(", ")),
    figure("Scored", count(episodes.scored), `${count(episodes.running)} running`),
    figure("Faults", count(episodes.fault), attempts ? `${percent(episodes.fault / attempts)} of attempts` : "none yet"),
    trains && figure("Version", count(summary.policy_version), "of the weights"),
    throughput && figure(time.paused ? "Elapsed, without pauses" : "Elapsed", duration(seconds), `${number((episodes.scored * 3600) / seconds)} scored an hour`),
  ];
}

function leftOut({ given_up: givenUp, set_aside: setAside }) {
  const tasks = Object.keys(setAside).length;
  return [givenUp && `${count(givenUp)} given up`, tasks && `${plural(tasks, "task")} not played in full`].filter(Boolean);
}

function evaluated({ low, high, n, planned }) {
  return `${percent(low)} to ${percent(high)}, ${n < planned ? `only ${n} of ${planned}` : plural(n, "episode")}`;
}

function success({ success: training, summary, trains }) {
  const evaluations = summary.evals.map((one) => ({ ...one, x: one.version, y: one.success_rate }));
  const xName = summary.policy_version || !training.length ? "version" : "episode";
  const periods = [...new Set(training.map((point) => point.period))];
  const curves = periods.map((period) => training.filter((point) => point.period === period));
  const series = [
    ...curves.map((curve) => ({ name: "train", points: curve, whiskers: curve.length === 1 })),
    { name: "eval", points: xName === "version" ? evaluations : [], whiskers: evaluations.length <= 40 },
  ].filter((one) => one.points.length);
  if (!series.length) return card("Success", "", empty("No episode is scored yet. A fault never counts as a failure."));
  const names = { train: trains ? "training episodes" : "scored episodes", eval: "evaluation" };
  return card(
    "Success",
    `by ${xName}, with 95% intervals`,
    lineChart(series, { rate: true, xName }),
    h(".keys", [...new Set(series.map(({ name }) => name))].map((name) => key(name, names[name]))),
    leftOut(summary).length > 0 && h("p.muted", `Left out: ${leftOut(summary).join(", ")}.`),
    (summary.success_at !== 1 || !summary.rewards_are_binary) &&
      h("p.muted", `A success is a reward of at least ${summary.success_at} (rollout.success_at).`),
    summary.warmup_version > 0 && h("p.muted", `The warm-up made the versions up to ${summary.warmup_version}.`),
    summary.periods.slice(1).map(({ changed }) => h("p.muted", `The curve breaks at a change of ${changed.join(", ")}.`)),
  );
}

function timeSpent({ shares, slots, training }) {
  const seen = shares.filter(([name, size]) => size >= 0.005 || name === "fault");
  const keys = seen.toSorted((a, b) => b[1] - a[1]).map(([name, size]) => key(name, name, h("b", percent(size))));
  const learner = [["training", training], ["idle", 1 - training]];
  return card(
    "Where the time goes",
    link("/timeline", "timeline"),
    h("h3", plural(slots, "environment")),
    stackedBar(seen),
    h(".keys", keys),
    training !== null && [
      h("h3", "The learner"),
      stackedBar(learner),
      h(".keys", learner.map(([name, size]) => key(name, name, h("b", percent(size))))),
    ],
  );
}

function fates({ fates: scored, episodes, skews }) {
  const named = scored.map((one) => ({ ...one, name: one.reason === "evaluation" ? "eval" : one.fate }));
  const others = [...(scored.length ? [] : ["scored"]), "fault", "cancelled", "running"];
  const rows = [...named, ...others.map((name) => ({ name, n: episodes[name] }))].filter(({ n }) => n);
  if (!rows.length) return card("Where every episode went", "", empty("No episode has begun."));
  const label = ({ name, reason }) => (name === "eval" ? reason : reason ? `${name}: ${words(reason)}` : name);
  const row = (one) =>
    h(
      "tr",
      h("td", key(one.name, label(one))),
      [count(one.n), one.mean_steps?.toFixed(1), one.mean_reward?.toFixed(2)].map((value) => h("td.number", value)),
    );
  const means = scored.length ? ["Mean steps", "Mean reward"] : ["", ""];
  return card(
    "Where every episode went",
    "",
    stackedBar(rows.map(({ name, n }) => [name, n])),
    table([h("th"), ["Episodes", ...means].map((name) => h("th.number", name))], rows.map(row)),
    skews.map((skew) => h("p.muted", `Skew: ${skew}.`)),
  );
}

function health(metrics) {
  const chart = ([name, values]) =>
    h("div", h("h3", HEALTH[name]), lineChart([{ name: "training", points: values }], { xName: "version", most: 3 }));
  const charts = Object.entries(metrics).map(chart);
  return card("Learning health", "by version", charts.length ? h(".multiples", charts) : empty("No update has ended yet."));
}

function part({ path, state, restarts, error }) {
  const names = path.split("/");
  return h(
    "li",
    { style: { "--depth": names.length - 1 } },
    h("span", names.at(-1)),
    restarts > 0 && badge(plural(restarts, "restart"), "restarting"),
    badge(state),
    error && h("small", { "data-tip": error.slice(0, 600) }, error),
  );
}
