// Runs in every MiniWoB++ page before the page's own scripts.
window.dartPage = (() => {
  const CONTROLS = "a, button, input, select, textarea, option, [role=tab], [role=menuitem]";
  const NOT_THE_TASK = "#query, #reward-display, #sync-task-cover, #click-canvas";
  const MAX_TIMER_MS = 2 ** 31 - 1;
  const MAX_LABEL = 60;
  let lastScroll = 0;

  const tidy = (text) => String(text ?? "").replace(/\s+/g, " ").trim().toWellFormed();
  const frame = () => new Promise(requestAnimationFrame);

  // The caret blinks, so it would make two screenshots of one state differ.
  const noCaret = new CSSStyleSheet();
  noCaret.replaceSync("* { caret-color: transparent !important; }");
  document.adoptedStyleSheets = [noCaret];

  // Following a link or sending a form would leave the task, and lose its reward.
  addEventListener("submit", (event) => event.preventDefault());
  addEventListener("click", (event) => {
    if (event.target.closest?.("a[href]:not([href^='#'])")) event.preventDefault();
  });
  // A middle click on a link, or one with a key held, would open a tab that nobody closes.
  for (const name of ["click", "auxclick"]) {
    addEventListener(name, (event) => {
      const opensTab = event.button === 1 || event.ctrlKey || event.shiftKey || event.metaKey || event.altKey;
      if (opensTab && event.target.closest?.("a[href]")) event.preventDefault();
    });
  }
  for (const name of ["wheel", "scroll"]) {
    addEventListener(name, () => (lastScroll = performance.now()), true);
  }

  function isInteractive(element) {
    if (element.matches(CONTROLS)) return !element.disabled;
    if (element.querySelector(CONTROLS)) return false;
    const handlers = window.jQuery?._data(element, "events") ?? {};
    return Boolean(
      element.onclick || element.__onclick || handlers.click ||
      element.matches(".ui-draggable-handle, .ui-sortable-handle, .ui-slider-handle, .ui-droppable") ||
      (getComputedStyle(element).cursor === "pointer" &&
        getComputedStyle(element.parentElement).cursor !== "pointer"),
    );
  }

  // A point where a click really reaches the element: not off screen, and not covered.
  function visiblePoint(element) {
    for (const box of element.getClientRects()) {
      const x = Math.floor((Math.max(box.left, 0) + Math.min(box.right, innerWidth)) / 2);
      const y = Math.floor((Math.max(box.top, 0) + Math.min(box.bottom, innerHeight)) / 2);
      if (element.contains(document.elementFromPoint(x, y))) return { x, y };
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

  function elements() {
    const candidates = [...document.body.querySelectorAll("*")].filter(
      (element) => !element.closest(NOT_THE_TASK) && isInteractive(element),
    );
    return candidates.flatMap((element) => {
      const repeats = (inner) => inner !== element && element.contains(inner) && label(inner) === label(element);
      const point = candidates.some(repeats) ? null : visiblePoint(element);
      return point ? [{ label: label(element), state: state(element), ...point }] : [];
    });
  }

  function pageText() {
    const parts = [...document.querySelectorAll("body > :not(#wrap), #wrap > *")];
    const shown = parts.filter((part) => !part.matches(NOT_THE_TASK) && part.checkVisibility());
    return tidy(shown.map((part) => part.innerText).join(" "));
  }

  function instruction() {
    const utterance = core.getUtterance();
    return tidy(utterance.utterance ?? utterance);
  }

  function isMoving() {
    const finite = (animation) => animation.effect.getComputedTiming().endTime < Infinity;
    return window.jQuery?.timers.length > 0 || performance.now() - lastScroll < 100 ||
      document.getAnimations().some((one) => one.playState === "running" && finite(one));
  }

  // Waits for animations to end, for at most `cap` seconds. Tells whether the episode is over.
  async function settle(cap) {
    const end = performance.now() + cap * 1000;
    if (cap > 0 && !WOB_DONE_GLOBAL) await frame();
    while (!WOB_DONE_GLOBAL && isMoving() && performance.now() < end) await frame();
    return WOB_DONE_GLOBAL;
  }

  async function start(seed, cap) {
    if (typeof core === "undefined" || !core.startEpisodeReal) return false;
    // This panel lies beside the task, and a page that scrolls sideways would show it.
    document.getElementById("reward-display").style.display = "none";
    if (core.ept0) document.activeElement?.blur(); // the page is being reused
    Math.seedrandom(seed);
    // The page's own time limit would turn a slow model server into a reward.
    core.EPISODE_MAX_TIME = MAX_TIMER_MS;
    core.startEpisodeReal();
    core.clearTimer();
    scrollTo(0, 0);
    // Otherwise the end of the episode shows a cover, and a click on that erases the reward.
    core.startEpisode = () => {};
    while (!WOB_TASK_READY) await frame();
    if (isMoving()) await settle(cap);
    return true;
  }

  return {
    start,
    settle,
    observe: () => JSON.stringify({ instruction: instruction(), text: pageText(), elements: elements() }),
    reward: () => (WOB_DONE_GLOBAL ? Math.max(0, WOB_RAW_REWARD_GLOBAL) : 0),
  };
})();
