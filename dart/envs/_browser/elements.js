// Runs in every page and frame before their own scripts. It finds what can be acted on by label.
window.dartElements = (() => {
  const MAX_LABEL = 60;

  const tidy = (text) => String(text ?? "").replace(/\s+/g, " ").trim().toWellFormed();

  // The caret blinks, so it would make two screenshots of one state differ.
  const noCaret = new CSSStyleSheet();
  noCaret.replaceSync("* { caret-color: transparent !important; }");
  document.adoptedStyleSheets = [noCaret];

  function isInteractive(element, controls, isClickable) {
    if (element.matches(controls)) return !element.disabled;
    if (element.querySelector(controls)) return false;
    const parent = element.parentElement ?? element.getRootNode().host;
    const showsPointer = (one) => getComputedStyle(one).cursor === "pointer";
    return Boolean(element.onclick || isClickable(element) || (showsPointer(element) && !showsPointer(parent)));
  }

  // A point where a click really reaches the element: not off screen, and not covered.
  function visiblePoint(element) {
    for (const box of element.getClientRects()) {
      const x = Math.floor((Math.max(box.left, 0) + Math.min(box.right, innerWidth)) / 2);
      const y = Math.floor((Math.max(box.top, 0) + Math.min(box.bottom, innerHeight)) / 2);
      if (element.contains(element.getRootNode().elementFromPoint(x, y))) return { x, y };
    }
    return null;
  }

  function label(element) {
    const isField = element.matches("input, select, textarea");
    const names = isField
      ? [element.labels?.[0]?.innerText, element.placeholder,
         element.matches("[type=button], [type=submit]") ? element.value : "",
         element.previousElementSibling?.matches("label") ? element.previousElementSibling.innerText : ""]
      : [element.innerText ?? element.textContent];
    const kind = element.type === "text" ? "textbox" : element.type || element.classList[0];
    return [...names, element.ariaLabel, element.title, kind, element.localName]
      .map((name) => tidy(tidy(name).slice(0, MAX_LABEL)))
      .find(Boolean);
  }

  function state(element) {
    if (element.checked || element.selected) return "selected";
    if (!element.matches("input, select, textarea")) return "";
    if (element.matches("[type=checkbox], [type=radio], [type=button], [type=submit]")) return "";
    const notes = [element.value && JSON.stringify(element.value.toWellFormed())];
    if (element.options) notes.push(`of ${[...element.options].map((o) => tidy(o.text)).join(" / ")}`);
    if (element === document.activeElement) notes.push("focused");
    return notes.filter(Boolean).join(" ");
  }

  // Of the elements `all`, those that match the selector `controls` or react to a click.
  function list(all, { controls, isClickable, stateOf = state, labelOf = label }) {
    const candidates = all.filter((element) => isInteractive(element, controls, isClickable));
    return candidates.flatMap((element) => {
      const repeats = (inner) => inner !== element && element.contains(inner) && labelOf(inner) === labelOf(element);
      const point = visiblePoint(element);
      if (!point || candidates.some(repeats)) return [];
      return [{ label: labelOf(element), state: stateOf(element), ...point }];
    });
  }

  return { tidy, list, label, state };
})();
