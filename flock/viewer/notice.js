// Says what a click did, where its own form has left the page. It stays until it is closed or replaced.
const notice = document.querySelector("#notice");

function button(textContent, onclick) {
  return Object.assign(document.createElement("button"), { textContent, onclick });
}

export function tell(text, { isProblem = false, undo } = {}) {
  const close = button("Close", () => notice.replaceChildren());
  const undoing = () => undo().then(() => tell("Undone."), (error) => tell(error.message, { isProblem: true }));
  notice.className = `fl-notice ${isProblem ? "fl-problem" : "fl-finished"}`;
  notice.replaceChildren(Object.assign(document.createElement("bdi"), { textContent: text }), ...(undo ? [button("Undo", undoing)] : []), close);
}
