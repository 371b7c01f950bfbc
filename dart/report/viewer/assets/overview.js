import { address, link } from "./address.js";
import { key, stackedBar, throughputChart } from "./charts.js";
import { badge, card, empty, h, table } from "./dom.js";
import { figures } from "./figures.js";
import { count, number, percent, plural, words } from "./format.js";
import { curves, health } from "./learning.js";
import { PHASES } from "./timeline.js";

export function overview(page, run) {
  const { summary, time, throughput } = page;
  return [
    summary.error && h(".alert", h("b", "The run stopped: "), summary.error.message, " ", link(address("/faults"), "See the faults")),
    time && banner(time, run.outage),
    figures(page, run),
    h(
      ".grid",
      curves(page, run),
      throughput &&
        card("Throughput", "episodes a minute", throughputChart(throughput), h(".keys", key("scored"), key("fault"))),
      time?.shares.length > 0 && timeSpent(time),
      fates(summary),
      page.trains && health(page.health),
      page.parts.length > 0 && card("Supervisor tree", "since the latest start", h("ul.tree", page.parts.map(part))),
    ),
  ];
}

/** While the store is what is down, the figures behind `time` are from before that. */
function banner(time, outage) {
  const isOlder = outage && time.cause !== "outage";
  if (isOlder) return h(".verdict", h("b", `An outage is the bottleneck now: the ${outage.boundary} is down.`), " No setting lifts it.");
  return h(".verdict", h("b", time.sentence), " ", time.advice);
}

function timeSpent({ shares, slots, training, was_resumed: wasResumed }) {
  const seen = shares.filter(([name, size]) => size >= 0.005 || name === "fault");
  const keys = seen.toSorted((a, b) => b[1] - a[1]).map(([name, size]) => key(name, PHASES[name] ?? name, h("b", percent(size))));
  const learner = [["training", training], ["idle", 1 - training]];
  return card(
    "Where the time goes",
    [wasResumed && "since the latest start; ", link(address("/timeline"), "timeline")],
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
      [count(one.n), one.mean_steps?.toFixed(1), one.mean_reward !== undefined && number(one.mean_reward)].map((value) => h("td.number", value)),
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
