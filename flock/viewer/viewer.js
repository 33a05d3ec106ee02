// The server renders and escapes all HTML, from the address alone. This fetches it, keeps it current, and sends forms.
import { tell } from "./notice.js";
import { patch, patchChildren } from "./patch.js";
import { holding, recall, remember } from "./place.js";

const POLL_MS = 1000, BUSY_POLL_MS = 100, TYPING_MS = 250, DOUBLE_CLICK_MS = 500, DOUBLE_CLICK_PX = 16;
const PAGES = ["try", "chat", "inbox", "review", "overview", "cascades", "evaluations"];
const main = document.querySelector("main"), pulse = document.querySelector("#pulse"), person = document.querySelector("#person");
const all = (selector, within = main) => [...within.querySelectorAll(selector)];
const query = () => new URLSearchParams(location.search);
const drafts = new Map(); // Forms that have been typed in, by key. They outlive their place on the page.
const freed = new WeakSet(); // Chat forms whose message has left its box. They may send a new one while it waits.
let shown = null, seen = null, asked = 0, followed = 0, timer, typing, scrolling;
let clicked = null;

// The token arrives after the #, which a browser sends to no server.
function takeToken() {
  if (!location.hash.startsWith("#token=")) return;
  localStorage.token = location.hash.slice("#token=".length).replace(/%[0-7][0-9a-f]/gi, decodeURIComponent);
  history.replaceState(null, "", location.pathname + location.search);
}

async function request(address, body) {
  const headers = { "Content-Type": "application/json" };
  if (localStorage.token) headers.Authorization = `Bearer ${localStorage.token}`;
  const response = await fetch(address, { headers, ...(body && { method: "POST", body: JSON.stringify(body) }) });
  if (response.ok) return response;
  if (response.status === 401) throw new Error("This viewer needs its token. Add #token=YOUR_TOKEN to the address.");
  const { detail } = await response.json().catch(() => ({ detail: response.statusText }));
  const message = Array.isArray(detail) ? detail.map((fault) => `${fault.loc.at(-1)}: ${fault.msg}`).join(" ") : detail;
  throw Object.assign(new Error(message), { isConflict: response.status === 409 });
}

// ---- Showing the page that the address names

function pageName() {
  const page = query().get("page");
  return PAGES.includes(page) ? page : ["runs", "run"][query().getAll("run").length] ?? "compare";
}

async function refresh() {
  const turn = ++asked, page = pageName(), template = document.createElement("template");
  const parameters = query(), focused = document.activeElement.closest(".fl-step");
  if (focused) parameters.set("focus", focused.dataset.step); // So that its row stays while a long run moves on.
  const html = await (await request(`${page}?${parameters}`)).text();
  if (turn !== asked) return false;
  template.innerHTML = html;
  const isNew = shown === null, card = all(".card").indexOf(document.activeElement.closest(".card"));
  const wasAtEnd = innerHeight + scrollY >= document.body.scrollHeight - 40;
  isNew ? main.replaceChildren(template.content) : holding(main, () => patchChildren(main, template.content));
  shown = page;
  restoreDrafts();
  showTicks();
  if (isNew) arrive();
  else if (page === "chat" && wasAtEnd) scrollTo(0, document.body.scrollHeight);
  if (card >= 0 && document.activeElement === document.body) (all(".card")[card] ?? all(".card").at(-1))?.focus();
  return true;
}

function arrive() {
  document.title = `${[main.querySelector("h1").textContent, ...query().getAll("run")].join(" · ")} – Flock`;
  for (const link of all("nav a:not(.brand)", document)) {
    link.ariaCurrent = new URLSearchParams(link.search).get("page") === query().get("page") ? "page" : null;
  }
  main.querySelector(".card, .composer [data-message]")?.focus({ preventScroll: shown !== "chat" });
  const step = all(".fl-step[open]").at(-1);
  if (recall(main)) return;
  if (step) step.scrollIntoView();
  else if (shown !== "chat") scrollTo(0, 0);
}

function restoreDrafts() {
  for (const form of all("form[data-key]")) {
    const draft = drafts.get(form.dataset.key);
    if (draft && draft !== form) patch(draft, form), form.replaceWith(draft);
  }
}

async function follow() {
  const began = performance.now(), mine = ++followed;
  clearTimeout(timer);
  try {
    if (!(document.hidden && shown)) {
      const runs = new URLSearchParams(query().getAll("run").map((run) => ["run", run]));
      const version = `${await (await request(`version?${runs}`)).text()} ${location.search}`;
      if (mine !== followed) return;
      if ((version !== seen || !shown) && (await refresh())) seen = version;
    }
    Object.assign(pulse, { className: "", textContent: "Live" });
  } catch (error) {
    Object.assign(pulse, { className: "lost", textContent: error instanceof TypeError ? "Not connected" : error.message });
    const notice = Object.assign(document.createElement("p"), { className: "fl-notice fl-problem", textContent: error.message });
    if (!shown) main.replaceChildren(notice);
  }
  // A slow page is asked for less often, so that watching a run does not slow it.
  const pause = main.querySelector("[data-busy]") ? BUSY_POLL_MS : POLL_MS;
  if (mine === followed) timer = setTimeout(follow, Math.max(pause, 2 * (performance.now() - began)));
}

function show() {
  shown = null;
  asked++;
  clearTimeout(scrolling);
  takeToken();
  if (pageName() === "chat" && !query().get("session")) {
    const session = `chat-${crypto.getRandomValues(new BigUint64Array(1))[0].toString(36)}`;
    history.replaceState(null, "", `${location.search}&session=${session}`);
  }
  return follow();
}

const keepPlace = () => shown && remember();

function go(search) {
  keepPlace();
  history.pushState(null, "", search);
  return show();
}

// A change within a page: its filters, or which steps are open.
function amend(change, delay = 0) {
  const parameters = query();
  change(parameters);
  history.replaceState(null, "", `?${parameters}`);
  remember();
  asked++;
  clearTimeout(typing);
  seen = null;
  typing = setTimeout(follow, delay);
}

function toggle(row) {
  const name = row.closest("[data-opens]").dataset.opens;
  row.open = !row.open;
  const open = all(`[data-opens=${name}] .fl-step`).filter((step) => !step.closest(".fl-step:not([open])"));
  amend((parameters) => {
    parameters.delete(name);
    for (const step of open) parameters.append(name, step.dataset.step);
  });
}

function filter(form) {
  amend((parameters) => {
    for (const [name, value] of new FormData(form)) value ? parameters.set(name, value) : parameters.delete(name);
    parameters.delete("before");
  }, TYPING_MS);
}

// ---- Ticks, which last as long as the tab

const ticks = (name) => JSON.parse(sessionStorage[`ticked ${name}`] ?? "[]");

function tick({ name, value, checked }) {
  const others = ticks(name).filter((other) => other !== value);
  sessionStorage[`ticked ${name}`] = JSON.stringify((checked ? [...others, value] : others).slice(-2));
  showTicks();
}

function showTicks() {
  for (const box of all("[type=checkbox]")) box.checked = ticks(box.name).includes(box.value);
  for (const button of all("[data-compare]")) button.disabled = ticks(button.dataset.compare).length !== 2;
}

function compare(name) {
  const page = name === "report" ? [["page", "evaluations"]] : [];
  go(`?${new URLSearchParams([...page, ...ticks(name).map((value) => [name, value])])}`);
}

// ---- Forms

function readFile(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ name: file.name, data: reader.result.split(",")[1] ?? "" });
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.readAsDataURL(file);
  });
}

async function valuesOf(form) {
  const values = {};
  for (const field of all("[data-path]", form)) {
    const { path, kind, empty, was = field.defaultValue } = field.dataset;
    if (field.value === was && !empty.startsWith("always")) continue;
    const uploads = field.files ?? (kind === "json" && field.parentElement.querySelector("[type=file]")?.files);
    const isEmpty = !field.value && empty, files = await Promise.all([...(uploads || [])].map(readFile));
    const text = !isEmpty ? field.value : empty === "always object" ? "{}" : "null";
    values[path] = { path: JSON.parse(path), kind, files, text, is_json: Boolean(isEmpty) || kind !== "text" };
  }
  return values;
}

async function send(form, button) {
  const { action, key } = form.dataset, sent = JSON.parse(form.dataset.sent);
  const body = { ...sent, by: person.value, values: await valuesOf(form), ...JSON.parse(button?.value || "{}") };
  if (sent.session) return say(form, body);
  const { run, said, undo } = await (await request(action, body)).json();
  if (said) tell(said, { undo: undo && (() => request("uncorrect", undo).then(follow)) });
  if (action !== "start") drafts.delete(key), form.reset(); // A start's inputs stay for the next try.
  // The form stays busy until the page shows what it did, so that no key can send it again.
  await (run === sent.run ? follow() : go(`?${new URLSearchParams({ run })}`));
}

// A message may have to wait for the reply before it, so its box is freed at once for the next one.
async function say(form, body) {
  const box = form.querySelector("[data-message]") ?? { value: "" }, message = box.value;
  box.value = "";
  freed.add(form);
  try {
    await request("start", body);
  } catch (error) {
    box.value = [message, box.value].filter(Boolean).join("\n");
    throw error;
  }
  for (const field of all("[type=file]", form)) field.value = "";
  follow();
}

async function download(form) {
  const href = URL.createObjectURL(await (await request(form.dataset.download)).blob());
  Object.assign(document.createElement("a"), { href, download: form.dataset.file }).click();
  setTimeout(URL.revokeObjectURL, 60_000, href);
}

async function submit(form, button) {
  const output = form.querySelector("output");
  if (output.ariaBusy && !(freed.has(form) && form.querySelector("[data-message]")?.value)) return;
  freed.delete(form);
  Object.assign(output, { ariaBusy: "true", textContent: "" });
  clearTimeout(timer);
  timer = setTimeout(follow, BUSY_POLL_MS);
  try {
    await (form.dataset.download ? download(form) : send(form, button));
  } catch (error) {
    output.textContent = error.message;
    if (form.dataset.action === "answer" && error.isConflict) tell(error.message, { isProblem: true });
    drafts.set(form.dataset.key, form);
  }
  output.ariaBusy = null;
}

// ---- Events

// The second click of a double click lands on whatever has moved under the pointer, so it presses no button, and after
// a button it does nothing at all. Not every touch screen counts taps, so time and place count too.
document.addEventListener("click", (event) => {
  if (!event.detail) return; // From the keyboard.
  const before = clicked, { clientX: x, clientY: y, timeStamp: at } = event;
  clicked = { x, y, at, isButton: Boolean(event.target.closest("button")) };
  const isRepeat = before && at - before.at < DOUBLE_CLICK_MS && Math.hypot(x - before.x, y - before.y) < DOUBLE_CLICK_PX;
  if ((event.detail > 1 || isRepeat) && (clicked.isButton || before?.isButton)) event.preventDefault(), event.stopPropagation();
}, { capture: true });

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='?']"), row = event.target.closest(".fl-step > summary")?.parentElement;
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) event.preventDefault(), go(link.search || "?");
  else if (row) event.preventDefault(), toggle(row);
  else if (event.target.dataset.compare) compare(event.target.dataset.compare);
});

main.addEventListener("input", ({ target }) => {
  clicked = null; // A click after typing or choosing is a new one.
  if (target.type === "checkbox") tick(target);
  else if (target.form?.matches(".filters")) filter(target.form);
  else if (target.form?.dataset.key) drafts.set(target.form.dataset.key, target.form);
});

main.addEventListener("submit", (event) => {
  const form = event.target, from = form.querySelector("input");
  event.preventDefault();
  if (form.matches(".filters")) filter(form);
  else if (form.matches("[data-more]")) amend((to) => to.append("more", `${form.dataset.more} ${from.value || from.min}`)), form.reset();
  else submit(form, event.submitter);
});

document.addEventListener("keydown", (event) => {
  const { target, key } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (key === "Enter" && !event.shiftKey && target.matches(".composer [data-message]")) {
    event.preventDefault();
    target.form.requestSubmit();
  } else if (shown === "review" && !target.matches("input, textarea, select")) {
    const cards = all(".card"), card = target.closest(".card"), move = { j: 1, k: -1 }[key];
    if (move) cards[card ? cards.indexOf(card) + move : 0]?.focus();
    else if (card && /^[1-9]$/.test(key) && !event.repeat) all(".choice", card)[key - 1]?.click();
  }
});

person.value = localStorage.person ?? "";
person.oninput = () => (localStorage.person = person.value);
history.scrollRestoration = "manual";
addEventListener("scroll", () => (clearTimeout(scrolling), (scrolling = setTimeout(keepPlace, TYPING_MS))));
addEventListener("popstate", show);
show();
