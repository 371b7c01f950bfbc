import { address, go, link } from "./address.js";
import { axis, key, share, throughputChart, timeTicks, tone } from "./charts.js";
import { card, empty, h } from "./dom.js";
import { date, duration } from "./format.js";

const COLUMNS = 1000;
const MIN_PARTED = 0.8; // percent of the width; in anything narrower, a parting would hide the bar
export const PHASES = {
  queued: "queued to boot",
  settling: "acting and settling",
  agent: "agent and tools",
  waiting: "waiting to call the model",
  pruned: "steps pruned",
  running: "under way",
  paused: "paused by an outage",
};

export function timeline(page, run) {
  if (!page.throughput) {
    return empty(run.state === "recorded" ? "Trajectory folders hold no times." : "No episode has begun.");
  }
  const range = [page.start, page.end];
  const names = new Set(page.lanes.flatMap(({ spans }) => spans.map(([name]) => name)));
  const narrowed = page.narrowed ? ", the most that is shown at once" : "";
  return [
    card("The whole run", "episodes a minute; click to go there", map(page)),
    h(
      "section.card",
      h(".toolbar", h("h2", date(page.start), h("small", duration(page.end - page.start), narrowed)), controls(page)),
      h(".keys", [...names].map((name) => key(name, PHASES[name] ?? name))),
      h(
        ".lanes",
        [h("span"), axis(timeTicks(range, 8))],
        page.lanes.map((one) => lane(one, range)),
      ),
    ),
  ];
}

const windowAt = (end, span) => address("/timeline", { end: end?.toFixed(3), span: span.toFixed(3) });

function controls({ start, end, throughput }) {
  const [span, follows] = [end - start, end >= throughput.end];
  const zoom = (factor) => windowAt(follows ? null : end + (span * (factor - 1)) / 2, span * factor);
  return h(
    "nav.choices",
    link(windowAt(end - span / 2, span), "← Earlier"),
    link(zoom(0.5), "Zoom in"),
    link(zoom(2), "Zoom out"),
    link(windowAt(end + span / 2, span), "Later →"),
    link(windowAt(null, span), follows && { class: "chosen" }, "Latest"),
  );
}

function map({ start, end, throughput }) {
  const whole = [throughput.start, throughput.end];
  const style = { left: `${share(start, whole)}%`, right: `${100 - share(end, whole)}%` };
  const onclick = ({ clientX, currentTarget }) => {
    const box = currentTarget.querySelector(".plot").getBoundingClientRect();
    const middle = whole[0] + ((clientX - box.left) / box.width) * (whole[1] - whole[0]);
    go(windowAt(middle + (end - start) / 2, end - start));
  };
  return h(".map", { onclick }, throughputChart(throughput, h(".window", { style })));
}

/** Edges are rounded to columns. What is thinner than one then shows as often as it is the case. */
function lane({ name, spans, slot }, range) {
  const place = (time) => (Math.round((Math.min(Math.max(share(time, range), 0), 100) * COLUMNS) / 100) * 100) / COLUMNS;
  const ends = new Map(spans.map(([, , end, , id]) => [id, end]));
  let previous;

  function piece([phase, start, end, label, id]) {
    const [left, right] = [place(start), place(end)];
    if (right <= left && (slot || phase === "generating")) return null;
    const opens = slot ? id !== previous : phase === "training";
    const parted = opens && left > 0 && place(slot ? ends.get(id) : end) - left > MIN_PARTED;
    previous = id;
    return h(`${id ? "a" : "i"}.${tone(phase)}.${parted ? "parted" : ""}`, {
      href: id && address(`/episode/${id}`),
      tabindex: id && !opens && -1,
      style: { left: `${left}%`, width: `${right - left}%` },
      "data-tip": `${PHASES[phase] ?? phase}, ${duration(end - start)}${label ? `\n${label}` : ""}`,
    });
  }

  return [h(slot ? "span" : "b", { title: name }, name), h(`.lane.${slot ? "" : "wide"}`, spans.map(piece))];
}
