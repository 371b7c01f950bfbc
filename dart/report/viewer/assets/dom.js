// Builds elements. A string only ever becomes a text node, so nothing in a run can be markup.

function fill(element, contents) {
  for (const item of contents.flat(Infinity)) {
    if (item === null || item === undefined || item === false || item === "") continue;
    if (item instanceof Node || typeof item !== "object") element.append(item);
    else Object.entries(item).forEach(([name, value]) => set(element, name, value));
  }
  return element;
}

function set(element, name, value) {
  if (value === null || value === undefined || value === false) return;
  if (name === "style") Object.entries(value).forEach((pair) => element.style.setProperty(...pair));
  else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
  else element.setAttribute(name, value);
}

function builder(create) {
  return (selector, ...contents) => {
    const [tag, ...classes] = selector.split(".");
    const element = create(tag || "div");
    element.classList.add(...classes.filter(Boolean));
    return fill(element, contents);
  };
}

export const h = builder((tag) => document.createElement(tag));
export const svg = builder((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));

export const card = (title, note, ...body) =>
  h("section.card", h("h2", title, note && h("small", note)), body);
export const empty = (text) => h("p.empty", text);
export const badge = (text, kind = text) => h(`span.badge.${kind.replaceAll(" ", "-")}`, text);

/** `name` keeps it open when a live run's page is drawn again. */
export const fold = (name, title, ...body) => h("details", { "data-name": name }, h("summary", title), body);

export const table = (heads, rows) =>
  h(".scroll", h("table", h("thead", h("tr", heads)), h("tbody", rows)));

export function showTip(event, text) {
  const tip = document.getElementById("tip");
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
  tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 8)}px`;
}
