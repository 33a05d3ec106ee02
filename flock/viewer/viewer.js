// The server renders and escapes all HTML. This fetches it, keeps it current, and sends the forms.
const POLL_MS = 1000, TYPING_MS = 250, STEPS_AT_ONCE = 120;
const main = document.querySelector("main"), pulse = document.querySelector("#pulse");
const query = () => new URLSearchParams(location.search);
const runs = query().getAll("run");
const page = runs.length > 1 ? "compare" : runs.length ? "run" : "runs";
const opened = new Set(), ticked = new Set(), served = new Map();

// The token arrives after the #, which a browser sends to no server.
if (location.hash.startsWith("#token=")) {
  localStorage.token = location.hash.slice("#token=".length).replace(/%[0-7][0-9a-f]/gi, decodeURIComponent);
  history.replaceState(null, "", location.pathname + location.search);
}

async function request(path, parameters, body) {
  const headers = { "Content-Type": "application/json" };
  if (localStorage.token) headers.Authorization = `Bearer ${localStorage.token}`;
  const options = body ? { method: "POST", body: JSON.stringify(body) } : {};
  const response = await fetch(`${path}?${new URLSearchParams(parameters)}`, { headers, ...options });
  if (response.ok) return response.text();
  if (response.status === 401) throw new Error("This viewer needs its token. Add #token=YOUR_TOKEN to the address.");
  const { detail } = await response.json().catch(() => ({ detail: response.statusText }));
  throw new Error(Array.isArray(detail) ? detail.map((fault) => `${fault.loc.at(-1)}: ${fault.msg}`).join(" ") : detail);
}

async function fetchHtml(path, parameters) {
  const template = document.createElement("template");
  template.innerHTML = await request(path, parameters);
  return template.content;
}

function notice(error) {
  return Object.assign(document.createElement("p"), { className: "fl-notice fl-problem", textContent: error.message });
}

const runOf = (element) => element.closest("[data-run]").dataset.run;
const keyOf = (run, row) => `${run} ${row.dataset.step}`;

async function load(row, run) {
  if ("loaded" in row.dataset) return;
  row.dataset.loaded = "";
  const inside = await fetchHtml("step", { run, step: row.dataset.step }).catch(notice);
  await reopen(inside, run);
  row.append(inside);
}

// Rows that were open are filled before they are shown again, so nothing jumps.
function reopen(fresh, run) {
  const rows = [...fresh.querySelectorAll(".fl-step")].filter((row) => opened.has(keyOf(run ?? runOf(row), row)));
  return Promise.all(rows.map((row) => ((row.open = true), load(row, run ?? runOf(row)))));
}

// Finished steps never change, so their rows stay, with whatever is selected or typed in them.
async function extendTimeline(timeline, fresh) {
  const run = runOf(timeline), finished = timeline.querySelectorAll(":scope > .fl-step:not([data-unfinished])");
  if (finished.length > 5 * STEPS_AT_ONCE && !timeline.querySelector("[open]")) return timeline.replaceWith(fresh);
  const start = finished.length ? Number(finished[finished.length - 1].dataset.step) + 1 : 0;
  const rows = await fetchHtml("steps", { run, start });
  await reopen(rows, run);
  timeline.querySelector(":scope > [data-unfinished]")?.remove();
  for (const row of finished) {
    const bar = fresh.querySelector(`[data-step="${row.dataset.step}"] .fl-bar`);
    if (bar) row.querySelector(".fl-bar").replaceWith(bar);
  }
  timeline.append(rows);
}

async function refresh() {
  const asked = location.search, fresh = await fetchHtml(page, query());
  if (asked !== location.search) return;
  const regions = [...fresh.querySelectorAll("[data-live]")];
  const changed = regions.filter((region) => served.get(region.dataset.live) !== region.innerHTML);
  for (const region of regions) served.set(region.dataset.live, region.innerHTML);
  if (!main.querySelector("[data-live]")) {
    main.replaceChildren(fresh);
    document.title = `${[main.querySelector("h1").textContent, ...runs].join(" · ")} – Flock`;
    return;
  }
  for (const region of changed) {
    await reopen(region);
    main.querySelector(`[data-live="${region.dataset.live}"]`).replaceWith(region);
  }
  for (const box of main.querySelectorAll(".runs input")) box.checked = ticked.has(box.value);
  if (page === "run") await extendTimeline(main.querySelector("#timeline"), fresh.querySelector("#timeline"));
}

async function follow(seen) {
  const began = performance.now();
  try {
    if (!(document.hidden && seen)) {
      const version = await request("version", runs.map((run) => ["run", run]));
      if (version !== seen) await refresh();
      seen = version;
    }
    Object.assign(pulse, { className: "", textContent: "Live" });
  } catch (error) {
    Object.assign(pulse, { className: "lost", textContent: error instanceof TypeError ? "Not connected" : error.message });
    if (!seen) main.replaceChildren(notice(error));
  }
  // A slow page is asked for less often, so that watching a run does not slow it.
  setTimeout(follow, Math.max(POLL_MS, 2 * (performance.now() - began)), seen);
}

async function fillGap(gap, from) {
  const { under } = gap.dataset, run = runOf(gap), start = Number(gap.dataset.start), stop = Number(gap.dataset.stop);
  const until = Math.min(from + STEPS_AT_ONCE, stop);
  const rest = (first, last) => {
    const copy = gap.cloneNode(true), input = copy.querySelector("input");
    Object.assign(copy.dataset, { start: first, stop: last });
    Object.assign(input, { min: first, max: last - 1, value: "", placeholder: `Go to ${first}–${last - 1}` });
    copy.firstElementChild.textContent = `${(last - first).toLocaleString("en")} more not shown.`;
    return first < last ? [copy] : [];
  };
  const rows = await fetchHtml("steps", { run, under, start: from, stop: until }).catch(notice);
  gap.replaceWith(...rest(start, from), rows, ...rest(until, stop));
}

async function send(form) {
  const { action, key, value } = form.dataset, button = form.querySelector("button"), values = {};
  for (const field of form.querySelectorAll("[data-name]")) {
    if (field.value !== (field.defaultValue ?? "")) {
      values[field.dataset.name] = { text: field.value, is_json: "json" in field.dataset };
    }
  }
  const asked = runOf(form);
  button.disabled = true;
  try {
    const { run } = JSON.parse(await request(action, {}, { run: asked, [key]: value, values }));
    if (run !== asked) location.search = new URLSearchParams({ run });
  } catch (error) {
    form.querySelector("output").textContent = error.message;
  }
  button.disabled = false;
}

let typing;
function filter(form) {
  history.replaceState(null, "", `?${new URLSearchParams([...new FormData(form)].filter(([, value]) => value))}`);
  clearTimeout(typing);
  typing = setTimeout(() => refresh().catch((error) => (pulse.textContent = error.message)), TYPING_MS);
}

main.addEventListener("toggle", ({ target: row }) => {
  if (!row.matches(".fl-step") || !row.isConnected) return;
  opened[row.open ? "add" : "delete"](keyOf(runOf(row), row));
  if (row.open) load(row, runOf(row));
}, true);

main.addEventListener("click", ({ target }) => {
  if (target.matches("[data-more]")) fillGap(target.parentElement, Number(target.parentElement.dataset.start));
  if (target.id === "compare") location.search = new URLSearchParams([...ticked].map((run) => ["run", run]));
});

main.addEventListener("keydown", ({ target, key }) => {
  if (key === "Enter" && target.matches(".fl-gap input") && target.value && target.reportValidity()) {
    fillGap(target.parentElement, target.valueAsNumber);
  }
});

main.addEventListener("input", ({ target }) => {
  if (target.form?.matches(".filters")) filter(target.form);
  if (target.matches(".runs input")) {
    ticked[target.checked ? "add" : "delete"](target.value);
    main.querySelector("#compare").disabled = ticked.size !== 2;
  }
});

main.addEventListener("submit", (event) => {
  event.preventDefault();
  (event.target.matches(".filters") ? filter : send)(event.target);
});

addEventListener("hashchange", () => location.reload());
follow();
