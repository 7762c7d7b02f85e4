// The status page: polls the JSON API and keeps what is being looked at in the URL, so that a
// link pasted into an incident channel opens the same view.

/** @import { Detail, Events, Page, Status } from "./api.js" */
import { showDetail } from "./detail.js";
import { byId } from "./dom.js";
import { PAGE_SIZE, STATES, showLocks } from "./locks.js";
import { showIncidents, showTargets, showVerdict, verdict } from "./status.js";

/**
 * @typedef {object} View
 * @property {string} search
 * @property {string} state
 * @property {string} target
 * @property {number} offset
 * @property {string} lock The chosen lock's id.
 * @property {string} at The chosen lock's target.
 */

const REFRESH_MS = 1000;
const TYPING_PAUSE_MS = 120;
const TIMEOUT_MS = 10000;
const MOST_EVENTS = 100;

const searchBox = /** @type {HTMLInputElement} */ (byId("search"));
let view = viewInUrl();
let paused = false;
let timer = 0;
/** Numbers the refreshes, so that a slow one cannot overwrite a newer one. */
let latest = 0;

/** @returns {View} */
function viewInUrl() {
  const given = new URLSearchParams(location.hash.slice(1));
  const text = (/** @type {string} */ name) => given.get(name) ?? "";
  searchBox.value = text("search");
  return {
    search: text("search"),
    state: STATES.find(([state]) => state === text("state"))?.[0] ?? "",
    target: text("target"),
    offset: Math.max(0, parseInt(text("offset")) || 0),
    lock: text("lock"),
    at: text("at"),
  };
}

/** @param {Record<string, string | number>} values */
function queryString(values) {
  return new URLSearchParams(Object.entries(values).flatMap(([name, value]) => (value ? [[name, `${value}`]] : [])));
}

/**
 * @param {Partial<View>} changes
 * @param {number} delay
 */
function change(changes, delay = 0) {
  view = { ...view, ...changes };
  history.replaceState(null, "", `#${queryString(view)}`);
  schedule(delay);
}

function cancelRefresh() {
  latest += 1;
  clearTimeout(timer);
}

/** @param {number} delay */
function schedule(delay) {
  cancelRefresh();
  timer = setTimeout(refresh, delay);
}

/**
 * Null for a lock that the agent does not know.
 * @param {string} path
 * @param {Record<string, string | number>} parameters
 */
async function get(path, parameters = {}) {
  // Not `location.href`: fetch refuses a base that carries a user name and password.
  const url = new URL(`api/${path}?${queryString(parameters)}`, location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (response.status === 404 && path === "lock") return null;
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  return response.json();
}

async function load() {
  const { search, state, target, offset, lock, at } = view;
  const filtered = search || state || target || offset;
  /** @type {[Page, Page | null, Status, Events]} */
  const [page, unfiltered, status, events] = await Promise.all([
    get("locks", { search, state, target, offset, limit: PAGE_SIZE }),
    filtered ? get("locks", { limit: 1 }) : null,
    get("status"),
    get("events", { limit: MOST_EVENTS }),
  ]);
  // Until the reader chooses, the chart follows the worst lock.
  const first = page.locks.at(0);
  const shown = lock || !first ? { lock, at } : { lock: first.id, at: first.target };
  /** @type {Detail | null} */
  const detail = shown.lock ? await get("lock", { id: shown.lock, target: shown.at }) : null;
  return { page, worst: unfiltered ?? page, status, events, shown, detail };
}

/** @param {Awaited<ReturnType<typeof load>>} loaded */
function show({ page, worst, status, events, shown, detail }) {
  if (page.locks.length === 0 && view.offset > 0) return change({ offset: 0 });
  showVerdict(...verdict(worst, status, events));
  showTargets(status.targets, view.target);
  showLocks(page, { ...view, ...shown }, status.targets.length > 1);
  showDetail(detail, shown.lock, status.now_ms);
  showIncidents(events, status.now_ms);
}

async function refresh() {
  const mine = latest;
  const started = performance.now();
  const loaded = await load().catch((error) => new Error(error.message));
  if (mine !== latest) return;
  // A slow agent is asked less often, and a hidden page asks nothing.
  if (!paused && !document.hidden) schedule(Math.max(REFRESH_MS, 3 * (performance.now() - started)));
  document.body.classList.toggle("stale", loaded instanceof Error);
  if (loaded instanceof Error) {
    showVerdict("critical", "The agent does not answer", `What is shown is out of date (${loaded.message}).`);
  } else {
    show(loaded);
  }
}

// Rows move as the list is sorted anew, so a click means what was under the pointer when it went down.
/** @type {DOMStringMap | null} */
let pressed = null;

/** @param {Event} event */
function dataAt({ target }) {
  const source = target instanceof Element && target.closest("[data-lock], [data-state], [data-target], [data-offset]");
  return source instanceof HTMLElement ? { ...source.dataset } : null;
}

document.addEventListener("pointerdown", (event) => (pressed = dataAt(event)));
document.addEventListener("click", (event) => {
  const byKeyboard = event.detail === 0;
  const data = byKeyboard ? dataAt(event) : pressed;
  if (data?.lock !== undefined) {
    change(data);
    byId("detail").scrollIntoView({ block: "nearest" });
  } else if (data) {
    change({ ...data, offset: Number(data.offset ?? 0) });
  }
});
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== searchBox) {
    event.preventDefault();
    searchBox.focus();
  }
});
document.addEventListener("visibilitychange", () => !paused && schedule(0));
window.addEventListener("hashchange", () => change(viewInUrl()));
searchBox.addEventListener("input", () => change({ search: searchBox.value.trim(), offset: 0 }, TYPING_PAUSE_MS));

byId("pause").addEventListener("click", () => {
  paused = !paused;
  byId("pause").textContent = paused ? "Paused" : "Live";
  byId("pause").setAttribute("aria-pressed", String(paused));
  if (paused) cancelRefresh();
  else schedule(0);
});
byId("theme").addEventListener("click", () => {
  const { style } = document.documentElement;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
});

schedule(0);
