// Keeps a reader's place: across an update of the page, and for the way back to it.
const FOCUSABLE = "a, button, input, select, textarea, summary, [tabindex]";
const nameOf = (element) =>
  [element.tagName, element.closest("[data-key]")?.dataset.key, element.getAttribute("href"), element.ariaLabel].join(" ");

export function remember() {
  history.replaceState({ scroll: scrollY, focus: nameOf(document.activeElement) }, "");
}

// Says whether there was a place to go back to.
export function recall(within) {
  const { scroll, focus } = history.state ?? {};
  [...within.querySelectorAll(FOCUSABLE)].find((element) => nameOf(element) === focus)?.focus({ preventScroll: true });
  if (scroll !== undefined) scrollTo(0, scroll);
  return scroll !== undefined;
}

// What is focused or open stays where it is on the screen, whatever comes or goes above it.
export function holding(within, change) {
  const isInView = (element) => {
    const { top, bottom } = element.getBoundingClientRect();
    return bottom > 0 && top < innerHeight;
  };
  const anchor = [...within.querySelectorAll(".fl-steps :focus"), ...within.querySelectorAll(".fl-step[open]")].find(isInView);
  const before = anchor?.getBoundingClientRect().top;
  change();
  if (anchor?.isConnected) scrollBy(0, anchor.getBoundingClientRect().top - before);
}
