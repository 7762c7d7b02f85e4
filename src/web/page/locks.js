// The list of locks, with its state filters and pager.

/** @import { Lock, Page, State } from "./api.js" */
/** @import { View } from "./app.js" */
import { byId, el, render } from "./dom.js";
import { number, seconds, span, visible } from "./format.js";

export const PAGE_SIZE = 50;

/** @type {[State, string, string][]} */
export const STATES = [
  ["stalled", "Stalled", "renewal overdue"],
  ["immortal", "No TTL", "never expires"],
  ["unrenewed", "Unrenewed", "fixed lease, or new"],
  ["renewing", "Renewing", "on time"],
];

/**
 * @param {Page} page
 * @param {View} view
 * @param {boolean} severalTargets
 */
export function showLocks(page, view, severalTargets) {
  render(byId("states"), ...STATES.map(([state, title, meaning]) =>
    el("button", {
      type: "button",
      class: `tile ${page.counts[state] > 0 ? state : "none"}`,
      "aria-pressed": String(view.state === state),
      "data-state": view.state === state ? "" : state,
    },
    el("span", { class: "tile-title" }, title),
    el("strong", {}, number(page.counts[state])),
    el("small", {}, meaning))));

  const rows = page.locks.map((lock) => row(lock, view, severalTargets));
  const nothing = view.search || view.state ? "No lock matches." : "No lock is held right now.";
  render(byId("rows"), ...rows, rows.length === 0 &&
    el("tr", {}, el("td", { colspan: 6, class: "empty" }, page.complete ? nothing : "No lock seen so far.")));

  const range = `${number(view.offset + 1)}–${number(view.offset + rows.length)} of ${number(page.total)}`;
  render(byId("pager"),
    el("span", {}, rows.length > 0 ? range : "", !page.complete && " (some may be missing)"),
    page.total > PAGE_SIZE && el("span", {},
      pageButton("Previous", view.offset > 0 ? Math.max(0, view.offset - PAGE_SIZE) : null),
      pageButton("Next", page.next_offset)));
}

/**
 * @param {string} title
 * @param {number | null} offset
 */
function pageButton(title, offset) {
  return el("button", { type: "button", "data-offset": offset, disabled: offset === null }, title);
}

/** @param {Lock} lock */
export function badge(lock) {
  const title = STATES.find(([state]) => state === lock.state)?.[1] ?? lock.state;
  const doubtful = lock.state === "stalled" && lock.basis === "inferred";
  return el("span", { class: `badge ${lock.state}` }, doubtful ? `${title}?` : title);
}

/**
 * @param {Lock} lock
 * @param {View} view
 * @param {boolean} severalTargets
 */
function row(lock, view, severalTargets) {
  const chosen = lock.id === view.lock && lock.target === view.at;
  const notes = [shortHolder(lock), severalTargets && lock.target].filter(Boolean).join(" · ");
  return el("tr", { class: lock.state, "aria-current": chosen, "data-lock": lock.id, "data-at": lock.target },
    el("td", {}, badge(lock)),
    el("td", { class: "name" },
      el("button", { type: "button", class: "key", title: visible(lock.key) }, visible(lock.key)),
      el("small", {}, visible(notes) || "holder unknown")),
    el("td", {}, timeLeft(lock)),
    el("td", { class: "number optional" }, seconds(lock.idle_seconds)),
    el("td", { class: lock.held_too_long ? "number too-long" : "number", title: lock.held_too_long && "Held too long" },
      seconds(lock.held_seconds)),
    el("td", { class: "number optional" }, number(lock.renewals)));
}

/**
 * A named process says more at a glance than its id, which the detail still shows.
 * @param {Lock} lock
 */
function shortHolder({ client, holder }) {
  return client?.service && client.host ? `${client.service} on ${client.host}, pid ${client.pid}` : holder;
}

/** @param {Lock} lock */
function timeLeft({ pttl_ms: left, lease_ms: lease }) {
  const share = left === null ? 1 : lease ? Math.min(1, left / lease) : 0;
  return el("div", { class: "time-left" },
    el("svg", { height: 6, "aria-hidden": "true" },
      el("rect", { class: "track", width: "100%", height: 6, rx: 3 }),
      el("rect", { width: `${(share * 100).toFixed(1)}%`, height: 6, rx: 3 })),
    el("span", {}, left === null ? "∞" : span(left)));
}
