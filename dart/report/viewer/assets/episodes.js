import { changed, choices, link, pager, query } from "./address.js";
import { empty, h, table } from "./dom.js";
import { count, date, duration, number, resultBadge } from "./format.js";

const RESULTS = [["", "All"], ["success", "Successes"], ["failure", "Failures"], ["fault", "Faults"], ["running", "Running"]];

export function episodes(page, run) {
  const timed = run.state !== "recorded";
  const filter = (name) => query()[name] && link(changed({ [name]: null }), { class: "filter" }, `${name}: ${query()[name]} ✕`);
  const heads = [
    ["Task", "Result", "Split"].map((name) => h("th", name)),
    ["Reward", "Steps", ...(timed ? ["Version", "Took"] : []), "Started"].map((name) => h("th.number", name)),
  ];
  const row = (one) =>
    h(
      "tr",
      h("td.name", link(`/episode/${one.id}`, one.task_id || "unnamed")),
      h("td", resultBadge(one, run)),
      h("td.muted", one.split),
      h("td.number", one.reward === null ? "" : number(one.reward)),
      h("td.number", one.steps),
      timed && [h("td.number", one.version), h("td.number", one.ended_at && duration(one.ended_at - one.started_at))],
      h("td.number.muted", date(one.started_at)),
    );
  return h(
    "section.card",
    h(".toolbar", h("h2", "Episodes", h("small", count(page.total))), ["task", "split", "cause"].map(filter), choices("result", RESULTS)),
    page.total ? table(heads, page.rows.map(row)) : empty("There is no such episode."),
    pager(page),
  );
}
