// Several runs side by side: their curves, their settings, and two evaluations in pairs.

import { changed, choices, link, pager, prefixOf, query, sorter } from "./address.js";
import { lineChart, spread } from "./charts.js";
import { badge, card, empty, h, table } from "./dom.js";
import { changeFigure, evaluationFigure, figure } from "./figures.js";
import { count, plural, taskCell } from "./format.js";
import { byPeriod, direction, interval, measured, measureNamed, value } from "./measures.js";

const AXES = [["version", "By version"], ["episodes", "By episodes"], ["seconds", "By time"]];
const X_NAMES = { version: "version", episodes: "episodes", seconds: "time" };
const COLOURS = ["#3b7be8", "#e8862e", "#2fa37c", "#d9468f", "#8a5ce0", "#b39700", "#1fa6c2", "#8d6e57"];
const MAX_COMPONENTS = 8;
const MAX_VERSIONS = 12;
const MAX_BANDS = 3; // more would hide the lines
const OTHER_EXAM =
  "These evaluations differ in their tasks, agent, limits or reward, so the difference is not that of the weights alone.";

const colourOf = (index) => COLOURS[index] ?? `hsl(${(index * 137) % 360} 55% 55%)`;
const swatch = (index) => h("i", { style: { "--tone": colourOf(index) } });

export function compare(page) {
  const measure = measureNamed(page.measure);
  const isSeveral = page.runs.length > 1;
  return [
    page.runs.flatMap((run) => (isSeveral ? run.notes.map((note) => h(".alert", `${run.name}: ${note}`)) : [])),
    isSeveral && standings(page, measure),
    overlaid(page),
    isSeveral && settings(page),
    page.pair ? pair(page, measure) : card("Two evaluations, in pairs", "", empty("No evaluation has a scored episode yet.")),
  ];
}

function standings({ runs, pair: sides, measure: name }, measure) {
  const evaluation = (one) => {
    if (!one) return h("td.number.muted", "–");
    const partial = one.n < one.planned ? `, only ${one.n} of ${one.planned}` : "";
    return h("td.number", h("b", value(measure.ofEvaluation(one), measure)), h("small", ` v${one.version}${partial}`));
  };
  const row = (run, index) =>
    h(
      "tr",
      h("td.name", h("span.key", swatch(index), link(prefixOf(run.name), run.name))),
      h("td", badge(run.state)),
      [run.scored, run.faults, run.version].map((n) => h("td.number", count(n))),
      evaluation(run.first),
      evaluation(run.last),
      h("td.number", run.difference ? differenceFrom(sides.a, run, name, measure) : run.name === sides?.a.name && h("span.muted", "baseline")),
    );
  const from = sides ? `Difference from ${sides.a.name}, v${sides.a.evaluation.version}` : "Difference";
  const heads = ["Scored", "Faults", "Version", "First evaluation", "Last evaluation", from + measure.unit];
  const isMarked = runs.some((run) => run.difference && !run.difference.is_same_exam);
  return card(
    "Runs",
    `${measure.title.toLowerCase()}; differences are paired, with 95% intervals`,
    table([h("th", "Run"), h("th", "State"), heads.map((text) => h("th.number", text))], runs.map(row)),
    isMarked && h("p.muted", `* ${OTHER_EXAM}`),
  );
}

function differenceFrom(baseline, { name: run, difference }, name, measure) {
  const change = difference[name];
  if (!change) return h("span.muted", name === "success" && !difference.is_same_success ? "another success_at" : "no instance in common");
  const target = changed({ a: baseline.name, b: run, vb: null });
  return link(target, { class: "plain" }, changeText(change, measure), !difference.is_same_exam && " *");
}

const changeText = (change, measure) => [
  h(`b.${direction(change)}`, measure.formatChange(change.difference)),
  change.n > 1 && h("small", ` ${interval(change, measure.formatChange)}`),
];

function overlaid({ runs, measure: usual }) {
  const components = [...new Set(runs.flatMap((run) => run.scores))].slice(0, MAX_COMPONENTS);
  const hasSuccess = usual === "success" || runs.some((run) => run.has_success);
  const names = [usual === "reward" && "reward", hasSuccess && "success", ...components.map((name) => `scores.${name}`)].filter(Boolean);
  const shown = names.includes(query().show) ? query().show : usual;
  const measure = measureNamed(shown);
  const x = Object.hasOwn(X_NAMES, query().by) ? query().by : runs.some((run) => run.version) ? "version" : "episodes";

  function seriesOf(curvesOf, whiskers) {
    const ofRun = (run, index) =>
      curvesOf(run).map((curve) => ({ label: run.name, colour: colourOf(index), points: measured(curve, measure, x), whiskers }));
    return runs.flatMap(ofRun).filter((one) => one.points.length);
  }

  const training = seriesOf((run) => byPeriod(run.training), false);
  const evaluations = seriesOf((run) => [run.evaluations], true);
  const options = { rate: measure.isRate, fromZero: false, xName: X_NAMES[x], bands: runs.length <= MAX_BANDS };
  const chart = (title, series) =>
    h("div", h("h3", title), series.length ? lineChart(series, options, [...training, ...evaluations]) : empty("There is none yet."));

  const thresholds = new Set(runs.map((run) => run.success_at));
  return h(
    "section.card",
    h(
      ".toolbar",
      h("h2", measure.title, h("small", "point at a dot for its 95% interval")),
      names.length > 1 && choices("show", names.map((name) => [name, measureNamed(name).title]), shown),
      choices("by", AXES, x),
    ),
    h(".overlaid", chart("Training episodes", training), chart("Evaluations", evaluations)),
    h(".keys", runs.map((run, index) => h("span.key", swatch(index), run.name))),
    shown === "success" && thresholds.size > 1 && h("p.muted", "These runs differ in rollout.success_at, and each curve follows its own."),
  );
}

function settings({ runs, settings: rows }) {
  const cell = (text) => (text === null ? h("td.muted", "not set") : h("td", h("code", text)));
  const row = ({ key, values }) => h("tr", h("td.name", key), values.map(cell));
  const heads = [h("th", "Setting"), runs.map((run, index) => h("th", h("span.key", swatch(index), run.name)))];
  const body = rows.length ? table(heads, rows.map(row)) : h("p.muted", "These runs have the same settings.");
  return h("section.card.settings", h("h2", "Settings that differ", h("small", "as of each run's latest start")), body);
}

/** Of many versions, a few across the run and those around the chosen one. */
function offered({ versions, evaluation }) {
  const place = versions.indexOf(evaluation.version);
  const near = versions.slice(Math.max(place - 2, 0), place + 3);
  return [...new Set([...spread(versions, MAX_VERSIONS), ...near])].sort((a, b) => a - b);
}

function pair({ runs, pair: { a, b, difference, instances, better, worse, tasks }, measure: name }, measure) {
  const evaluated = runs.filter((run) => run.last).map((run) => run.name);
  const change = difference[name];
  const label = (side) => `${side.name}, version ${count(side.evaluation.version)}`;
  const warnings = [
    !difference.is_same_exam && OTHER_EXAM,
    !difference.is_same_success && name === "success" && "These runs differ in rollout.success_at, so their rates are not compared.",
    !tasks.total && "These evaluations have no instance of a task in common.",
    change && change.n < instances && `Only ${count(change.n)} of ${count(instances)} instances were scored in both.`,
  ];

  function picker(letter, side) {
    // Both runs go into the address, or choosing one would change the default of the other.
    const chip = (isChosen, values, text) => h(isChosen ? "a.chosen" : "a", { href: changed({ a: a.name, b: b.name, ...values }) }, text);
    const run = (one) => chip(one === side.name, { [letter]: one, [`v${letter}`]: null }, one);
    const version = (one) => chip(one === side.evaluation.version, { [`v${letter}`]: one }, `v${one}`);
    return h(".picker", h("b", letter.toUpperCase()), evaluated.length > 1 && h("nav.choices", evaluated.map(run)), h("nav.choices", offered(side).map(version)));
  }

  const episodesOf = (side, task) => `${prefixOf(side.name)}/episodes?${new URLSearchParams({ task, split: "eval" })}`;
  const row = (one) =>
    h(
      "tr",
      taskCell(episodesOf(b, one.task), one.task, one.instruction),
      h("td.number", count(one.change.n)),
      h("td.number", link(episodesOf(a, one.task), { class: "plain" }, measure.format(one.a, Math.abs(one.b - one.a)))),
      h("td.number", link(episodesOf(b, one.task), { class: "plain" }, measure.format(one.b, Math.abs(one.b - one.a)))),
      h("td.number", changeText(one.change, measure)),
    );
  const usual = "-size";
  const heads = [sorter("task", "Task", { cell: "th", usual }), h("th.number", "Pairs"), sorter("a", "A", { usual }), sorter("b", "B", { usual })];
  return h(
    "section.card.paired",
    h("h2", "Two evaluations, in pairs", h("small", "on the instances that both scored; the largest differences come first")),
    picker("a", a),
    picker("b", b),
    warnings.filter(Boolean).map((text) => h("p.warning", text)),
    h(
      ".figures",
      evaluationFigure(`A: ${label(a)}`, a.evaluation, measure),
      evaluationFigure(`B: ${label(b)}`, b.evaluation, measure),
      change && changeFigure("B − A", change, measure),
      change && figure("Tasks with a higher mean in B", count(better), `${count(worse)} lower, of ${plural(tasks.total, "task")}`),
    ),
    change && [table([heads, sorter("difference", `B − A${measure.unit}`, { usual })], tasks.rows.map(row)), pager(tasks)],
  );
}
