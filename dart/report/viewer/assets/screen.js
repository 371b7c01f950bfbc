// A screenshot with the step's actions drawn on it. Places are shares of its size, so any zoom is exact.

import { address, changed, go, query } from "./address.js";
import { h, svg } from "./dom.js";

const NAMES = {
  left_double: "double click",
  left_triple: "triple click",
  right_single: "right click",
  middle_single: "middle click",
  mousedown: "button down",
  mouseup: "button up",
  call_user: "give up",
};
const ARROWS = { up: "↑", down: "↓", left: "←", right: "→" };
const ZOOMS = ["1", "2"];
const LEAST_ZOOMED_WIDTH = 600; // a smaller screenshot is enlarged already
let clicked = null; // where the click that zoomed was, as shares of the screenshot
let focused = ""; // the address at which it last scrolled, so that an update leaves the reader's place

const point = (x, y) => `(${Math.round(x)}, ${Math.round(y)})`;

export function describeAction({ kind, x, y, to_x: toX, to_y: toY, text, keys, direction, notches, seconds, button }) {
  return [
    button,
    NAMES[kind] ?? kind,
    direction && `${direction} ${ARROWS[direction] ?? ""}`,
    notches !== undefined && `${notches} ${notches === 1 ? "notch" : "notches"}`,
    seconds !== undefined && `${seconds} s`,
    x !== undefined && point(x, y),
    toX !== undefined && `→ ${point(toX, toY)}`,
    keys && x !== undefined && "holding",
    keys?.join(" + "),
    text && `“${text.replaceAll("\n", "⏎")}”`,
  ].filter(Boolean).join(" ");
}

export const imageAddress = (image) => address(`/image/${image.sha256}`);

export const zoomOf = () => (ZOOMS.includes(query().zoom) ? Number(query().zoom) : 0);
export const canZoom = (screenshot) => screenshot?.width >= LEAST_ZOOMED_WIDTH;

export function toggleZoom() {
  go(changed({ zoom: zoomOf() ? null : "1" }), { replace: true });
}

export function zoomChoices() {
  const choice = (zoom, label) => h(Number(zoom) === zoomOf() ? "a.chosen" : "a", { href: changed({ zoom }), "data-replace": "" }, label);
  return h("nav.choices", choice("", "Fit"), ZOOMS.map((zoom) => choice(zoom, `${zoom * 100}%`)));
}

/** Brings the clicked place into view after a zoom, or else the step's action. */
export function scrollToFocus() {
  for (const viewport of document.querySelectorAll(".zoomed .viewport")) {
    const { offsetWidth: width, offsetHeight: height } = viewport.firstChild;
    const marker = viewport.querySelector(".marker");
    const focus = clicked ?? (marker && { x: marker.offsetLeft / width, y: marker.offsetTop / height });
    if (!focus || focused === location.href) continue;
    viewport.scrollTo(focus.x * width - viewport.clientWidth / 2, focus.y * height - viewport.clientHeight / 2);
  }
  clicked = null;
  focused = location.href;
}

/** `offScreen` says what the environment does with a point off its screen, if that is known. */
export function screen({ screenshot, actions, clamped }, offScreen) {
  const { width, height } = screenshot;
  const sent = actions.map((action) => asSent(action, screenshot, offScreen));
  const marker = (kind, x, y) =>
    h(`i.marker.${kind}`, { style: { left: `${(100 * x) / width}%`, top: `${(100 * y) / height}%` } });

  function drawn({ x, y, to_x: x2, to_y: y2 }) {
    if (x2 === undefined) return marker("point", x, y);
    const line = (kind) => svg(`line.${kind}`, { x1: x, y1: y, x2, y2 });
    const path = svg("svg", { viewBox: `0 0 ${width} ${height}` }, line("halo"), line("drag"));
    return [path, marker("point", x, y), marker("end", x2, y2)];
  }

  function onclick({ clientX, clientY, currentTarget }) {
    const box = currentTarget.getBoundingClientRect();
    clicked = { x: (clientX - box.left) / box.width, y: (clientY - box.top) / box.height };
    toggleZoom();
  }

  const caption = ({ action, note }) => h("span", describeAction(action), note && `, ${note}`);
  const missing = () => h(".missing", "This screenshot is not stored.");
  const onerror = ({ target }) => target.replaceWith(missing());
  const zooms = canZoom(screenshot);
  const picture = h(
    `.screen.${zooms ? "zooms" : "small"}`,
    { style: { "--ratio": width / height, "--zoomed": `${width * zoomOf()}px` }, onclick: zooms && onclick },
    screenshot.sha256 ? h("img", { src: imageAddress(screenshot), alt: "The screen before this step", onerror }) : missing(),
    sent.filter(({ isDrawn }) => isDrawn).map(({ action }) => drawn(action)),
  );
  const captions = sent.length ? sent.map(caption) : h("span.none", "no action");
  const clampedByAgent = clamped && h("span.none", "clamped: the model named a point off the screen");
  return h(".stage", h(".viewport", picture), h(".captions", captions, clampedByAgent));
}

/** The action as the environment carried it out, with a note if that is not what the model named. */
function asSent(action, { width, height }, offScreen) {
  const { x, y, to_x: toX, to_y: toY } = action;
  const isOff = (a, b) => a !== undefined && !(a >= 0 && a < width && b >= 0 && b < height);
  if (!isOff(x, y) && !isOff(toX, toY)) {
    return { action, isDrawn: x !== undefined };
  }
  if (offScreen !== "clamped") {
    return { action, isDrawn: false, note: offScreen === "ignored" ? "off the screen, so it was ignored" : "off the screen" };
  }
  const clamp = (at, side) => (at === undefined ? at : Math.min(Math.max(Math.round(at), 0), side - 1));
  const moved = { ...action, x: clamp(x, width), y: clamp(y, height), to_x: clamp(toX, width), to_y: clamp(toY, height) };
  const named = toX === undefined ? point(x, y) : `${point(x, y)} → ${point(toX, toY)}`;
  return { action: moved, isDrawn: true, note: `clamped from ${named}` };
}
