// Several runs side by side: their curves and their settings.

import { changed, choices, link, prefixOf, query } from "./address.js";
import { lineChart } from "./charts.js";
import { badge, card, empty, h, table } from "./dom.js";
import { count } from "./format.js";
import { byPeriod, measured, measureNamed, value } from "./measures.js";
import { changeText, OTHER_EXAM, pair } from "./paired.js";

const AXES = [["version", "By version"], ["episodes", "By episodes"], ["seconds", "By time"]];
const X_NAMES = { version: "version", episodes: "episodes", seconds: "time" };
const COLOURS = ["#3b7be8", "#e8862e", "#2fa37c", "#d9468f", "#8a5ce0", "#b39700", "#1fa6c2", "#8d6e57"];
const MAX_COMPONENTS = 8;
const MAX_BANDS = 3; // more would hide the lines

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
      h("td.number", sides && differenceFrom(sides.a, run, name, measure)),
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
  if (run === baseline.name) return h("span.muted", "baseline");
  if (!difference) return null;
  if (name === "success" && !difference.is_same_success) return h("span.muted", "another success_at");
  const change = difference[name];
  if (!change) return h("span.muted", "no instance in common");
  const target = changed({ a: baseline.name, b: run, vb: null });
  return link(target, { class: "plain" }, changeText(change, measure), !difference.is_same_exam && " *");
}

function overlaid({ runs, measure: usual }) {
  const components = [...new Set(runs.flatMap((run) => run.scores))].slice(0, MAX_COMPONENTS);
  const hasSuccess = usual === "success" || runs.some((run) => run.has_success);
  const names = [usual === "reward" && "reward", hasSuccess && "success", ...components.map((name) => `scores.${name}`)].filter(Boolean);
  const shown = names.includes(query().show) ? query().show : usual;
  const measure = measureNamed(shown);
  const usualX = runs.some((run) => run.version) ? "version" : "episodes";
  const x = Object.hasOwn(X_NAMES, query().by) ? query().by : usualX;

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

function settings({ runs, settings: { names, rows, unhashed } }) {
  if (names.length < 2) return null;
  const cell = (text) => (text === null ? h("td.muted", "not set") : h("td", h("code", text)));
  const row = ({ key, values }) => h("tr", h("td.name", key), values.map(cell));
  const head = (name) => h("th", h("span.key", swatch(runs.findIndex((run) => run.name === name)), name));
  return h(
    "section.card.settings",
    h("h2", "Settings that differ", h("small", "as of each run's latest start")),
    rows.length ? table([h("th", "Setting"), names.map(head)], rows.map(row)) : h("p.muted", "No stored setting differs."),
    unhashed.length > 0 && h("p.muted", `Options and commands are not compared for ${unhashed.join(", ")}, which an older dart ran.`),
  );
}
