import { address, changed, choices, link, pager, query, searchBox } from "./address.js";
import { empty, h, table } from "./dom.js";
import { count, date, duration, number, plural, resultBadge, taskCell } from "./format.js";

export function episodes(page, run) {
  const timed = run.state !== "recorded";
  const isSearch = Boolean(query().q);
  const filter = (name) => query()[name] && link(changed({ [name]: null }), { class: "filter" }, `${name}: ${query()[name]} ✕`);
  const scored = run.has_success ? [["success", "Successes"], ["failure", "Failures"]] : [];
  const results = [["", "All"], ...scored, ["fault", "Faults"], ["running", "Running"]];
  const heads = [
    ["Task", ...(isSearch ? ["Reply"] : []), "Result", "Split"].map((name) => h("th", name)),
    ["Reward", "Steps", ...(timed ? ["Version", "Took"] : []), "Started"].map((name) => h("th.number", name)),
  ];

  function row(one) {
    const match = page.matches[one.id];
    const target = address(`/episode/${one.id}`, { step: match?.step > 1 && match.step });
    return h(
      "tr",
      taskCell(target, one.task_id, one.instruction || page.instructions[one.task_id]),
      isSearch && h("td.found", match?.before, h("mark", match?.text), match?.after),
      h("td", resultBadge(one, run)),
      h("td.muted", one.split),
      h("td.number", one.reward === null ? "" : number(one.reward)),
      h("td.number", one.steps),
      timed && [h("td.number", one.version), h("td.number", one.ended_at && duration(one.ended_at - one.started_at))],
      h("td.number.muted", date(one.started_at)),
    );
  }

  const title = h("h2", "Episodes", h("small", count(page.total), page.unread > 0 && " so far"));
  return h(
    "section.card",
    h(".toolbar", title, ["task", "split", "cause"].map(filter), searchBox("Find in replies"), choices("result", results)),
    page.unread > 0 && h("p.muted", { role: "status" }, `Searching, with ${plural(page.unread, "episode")} left to read.`),
    page.total ? table(heads, page.rows.map(row)) : !page.unread && empty("There is no such episode."),
    pager(page),
    isSearch && page.has_pruned && h("p.muted", "Pruned episodes have no replies left to search."),
  );
}
