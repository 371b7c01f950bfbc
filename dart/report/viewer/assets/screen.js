// A screenshot with the step's actions drawn on it. Places are shares of its size, so any zoom is exact.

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

export function describeAction({ kind, x, y, to_x: toX, to_y: toY, text, keys, direction, notches, seconds, button }) {
  const point = (a, b) => `(${Math.round(a)}, ${Math.round(b)})`;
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

export const imageAddress = (image) => `/image/${image.sha256}`;

export function screen({ screenshot, actions }) {
  const { width, height } = screenshot;
  const isOnScreen = ({ x, y }) => x >= 0 && x <= width && y >= 0 && y <= height;
  const marker = (kind, x, y) =>
    h(`i.marker.${kind}`, { style: { left: `${(100 * x) / width}%`, top: `${(100 * y) / height}%` } });

  function drawn({ x, y, to_x: x2, to_y: y2 }) {
    if (x2 === undefined) return marker("point", x, y);
    const line = (kind) => svg(`line.${kind}`, { x1: x, y1: y, x2, y2 });
    const path = svg("svg", { viewBox: `0 0 ${width} ${height}` }, line("halo"), line("drag"));
    return [path, marker("point", x, y), marker("end", x2, y2)];
  }

  const caption = (one) => h("span", describeAction(one), one.x !== undefined && !isOnScreen(one) && ", off the screen");
  const missing = () => h(".missing", "This screenshot is not stored.");
  const onerror = ({ target }) => target.replaceWith(missing());
  return h(
    ".stage",
    h(
      `.screen.${width < 600 ? "small" : ""}`,
      { style: { "--ratio": width / height } },
      screenshot.sha256 ? h("img", { src: imageAddress(screenshot), alt: "The screen before this step", onerror }) : missing(),
      actions.filter(isOnScreen).map(drawn),
    ),
    h(".captions", actions.length ? actions.map(caption) : h("span.none", "no action")),
  );
}
