// A view is drawn anew at each change, and its reader must not lose their place.

const all = (selector) => [...document.querySelectorAll(selector)];
const FOCUSABLE = "a[href], summary";
const SCROLLABLE = ".scroll, .viewport, .said, .code, .instruction";

/** Keeps what is unfolded, scrolled and focused while `redraw` replaces it. */
export function keepingPlace(redraw) {
  const opened = all("details[open]").map((one) => one.dataset.name);
  const scrolled = all(SCROLLABLE).map((one) => [one.scrollLeft, one.scrollTop]);
  const focused = document.activeElement;
  const position = all(FOCUSABLE).indexOf(focused);
  redraw();
  for (const one of all("details")) one.open = opened.includes(one.dataset.name);
  all(SCROLLABLE).forEach((one, index) => scrolled[index]?.some(Boolean) && one.scrollTo(...scrolled[index]));
  if (focused.matches("input[name]")) {
    document.querySelector(`input[name=${focused.name}]`)?.replaceWith(focused);
    focused.focus({ preventScroll: true });
  } else if (position >= 0) {
    const now = all(FOCUSABLE);
    const same = (one) => one?.href === focused.href && one?.textContent === focused.textContent;
    ([now[position], ...now].find(same) ?? now[position])?.focus({ preventScroll: true });
  }
}
