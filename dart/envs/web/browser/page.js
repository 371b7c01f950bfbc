// Runs in every page and frame of a web app, before the page's own scripts.
window.dartPage = (() => {
  const ROLES = ["button", "link", "checkbox", "radio", "switch", "tab", "menuitem", "option", "combobox"];
  const CONTROLS = [
    "a[href], button, input, select, textarea, option, summary, [contenteditable=''], [contenteditable=true]",
    ...ROLES.map((role) => `[role=${role}]`),
  ].join(", ");
  const QUIET_MS = 50;
  const LONGEST_AWAITED_TIMER_MS = 1000;
  const AsyncFunction = (async () => {}).constructor;
  const native = { setTimeout, clearTimeout, addEventListener };

  // Nothing in the page tells afterwards which elements were given a click handler.
  const clickable = new WeakSet();
  EventTarget.prototype.addEventListener = function (type, ...rest) {
    if (type === "click" && this instanceof Element) clickable.add(this);
    return native.addEventListener.call(this ?? window, type, ...rest);
  };

  // A short timer is often a reaction that is still to come. One that a timer set is a clock.
  const timers = new Set();
  let isInTimer = false;
  window.setTimeout = (callback, delay, ...rest) => {
    if (typeof callback !== "function") return native.setTimeout.call(window, callback, delay);
    const id = native.setTimeout.call(window, () => {
      timers.delete(id);
      isInTimer = true;
      try {
        callback.apply(window, rest);
      } finally {
        isInTimer = false;
      }
    }, delay);
    if (!isInTimer && !(delay > LONGEST_AWAITED_TIMER_MS)) timers.add(id);
    return id;
  };
  window.clearTimeout = (id) => {
    timers.delete(id);
    native.clearTimeout.call(window, id);
  };

  let lastChange = 0;
  const changed = () => (lastChange = performance.now());
  new MutationObserver(changed).observe(document, { subtree: true, childList: true, attributes: true, characterData: true });
  for (const name of ["wheel", "scroll", "pointerup", "keyup", "beforeunload"]) {
    native.addEventListener.call(window, name, changed, { capture: true, passive: true });
  }

  function isMoving() {
    const finite = (animation) => animation.effect.getComputedTiming().endTime < Infinity;
    return document.readyState !== "complete" || timers.size > 0 || performance.now() - lastChange < QUIET_MS ||
      document.getAnimations().some((one) => one.playState === "running" && finite(one));
  }

  function* everyElement(root) {
    for (const element of root.querySelectorAll("*")) {
      yield element;
      if (element.shadowRoot) yield* everyElement(element.shadowRoot);
    }
  }

  function labelOf(element) {
    const pictured = dartElements.tidy(element.innerText) ? "" : element.querySelector("img[alt]")?.alt;
    const label = dartElements.tidy(element.alt || pictured) || dartElements.label(element);
    const isBare = label === "textbox" || label === element.type;
    return (isBare && element.getAttribute("name")) || label;
  }

  function stateOf(element) {
    if (element.ariaChecked === "true" || element.ariaSelected === "true") return "selected";
    const state = dartElements.state(element);
    const isSecret = element.type === "password" && element.value;
    return isSecret ? state.replace(JSON.stringify(element.value.toWellFormed()), "filled") : state;
  }

  function observe() {
    if (!document.body) return JSON.stringify({ text: "", elements: [] });
    const all = [...everyElement(document.body)];
    const isClickable = (element) => clickable.has(element);
    const elements = dartElements.list(all, { controls: CONTROLS, isClickable, labelOf, stateOf });
    return JSON.stringify({ text: dartElements.tidy(document.body.innerText), elements });
  }

  // Moves points inside the frame `holder` to this page. Null for each that is out of view.
  function place(holder, points) {
    if (!holder.checkVisibility()) return null;
    const box = holder.getBoundingClientRect();
    const style = getComputedStyle(holder);
    const left = box.left + holder.clientLeft + parseFloat(style.paddingLeft);
    const top = box.top + holder.clientTop + parseFloat(style.paddingTop);
    return points
      .map(([x, y]) => [Math.floor(left + x), Math.floor(top + y)])
      .map((point) => (holder.getRootNode().elementFromPoint(...point) === holder ? point : null));
  }

  // A row's script is an expression, a function, or statements that may await and return.
  function compile(code) {
    try {
      return new AsyncFunction("dart", `return (${code.trim().replace(/;+$/, "")}\n)`);
    } catch {
      return new AsyncFunction("dart", code);
    }
  }

  async function run(code, values) {
    let result = await compile(code)(values);
    if (typeof result === "function" && /^\s*(async\b|function\b|\(?[\w\s]*\)?\s*=>)/.test(code)) {
      result = await result(values);
    }
    const isPlain = result && Object.getPrototypeOf(result) === Object.prototype;
    const isData = typeof result === "boolean" || Number.isFinite(result) || result == null || isPlain;
    return JSON.stringify({ result: isData ? result : String(result), values });
  }

  // SplitMix32, so that equal seeds give equal pages, also after a reload.
  function seed(state) {
    for (const letter of location.pathname.split("/").pop()) state = Math.imul(state, 31) + letter.codePointAt(0);
    Math.random = () => {
      state = (state + 0x9e3779b9) | 0;
      let mixed = Math.imul(state ^ (state >>> 16), 0x21f0aaad);
      mixed = Math.imul(mixed ^ (mixed >>> 15), 0x735a2d97);
      return ((mixed ^ (mixed >>> 15)) >>> 0) / 2 ** 32;
    };
  }

  return { isMoving, observe, place, run, seed };
})();
