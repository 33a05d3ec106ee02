// Brings a page up to date in place. An element that stays keeps its focus, its scroll and whatever was typed in it.
const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? node.classList?.[0] ?? ""}`;

export function patch(old, fresh) {
  if (old.isEqualNode(fresh) || old.nodeName === "OUTPUT") return; // An output holds a form's error.
  if (!(old instanceof Element)) return void (old.data = fresh.data);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name), isOwn = name === "open" && !old.matches(".fl-step");
    if (isOwn || value === old.getAttribute(name)) continue;
    value === null ? old.removeAttribute(name) : old.setAttribute(name, value);
  }
  patchChildren(old, fresh);
}

export function patchChildren(old, fresh) {
  const spare = Map.groupBy([...old.childNodes].reverse(), keyOf);
  const wanted = [...fresh.childNodes].map((node) => {
    const kept = spare.get(keyOf(node))?.pop();
    if (kept) patch(kept, node);
    return kept ?? node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  // Moving an element would cost it its focus, so the others move around one that is in order.
  let next = old.firstChild;
  for (const node of wanted) {
    const isAhead = next && node instanceof Element && node.parentNode === old &&
      next.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING;
    if (node === next || isAhead) next = node.nextSibling;
    else old.insertBefore(node, next);
  }
}
