// Runs in every MiniWoB++ page before the page's own scripts.
window.dartPage = (() => {
  const CONTROLS = "a, button, input, select, textarea, option, [role=tab], [role=menuitem]";
  const NOT_THE_TASK = "#query, #reward-display, #sync-task-cover, #click-canvas";
  const MAX_TIMER_MS = 2 ** 31 - 1;
  let lastScroll = 0;

  const tidy = (text) => dartElements.tidy(text);
  const frame = () => new Promise(requestAnimationFrame);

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

  function isClickable(element) {
    const handlers = window.jQuery?._data(element, "events") ?? {};
    return element.__onclick || handlers.click ||
      element.matches(".ui-draggable-handle, .ui-sortable-handle, .ui-slider-handle, .ui-droppable");
  }

  function elements() {
    const all = [...document.body.querySelectorAll("*")].filter((element) => !element.closest(NOT_THE_TASK));
    return dartElements.list(all, { controls: CONTROLS, isClickable });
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
