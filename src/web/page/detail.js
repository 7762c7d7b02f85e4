// The chosen lock: its verdict, chart, holder and history.

/** @import { Detail, Lock, LockEvent } from "./api.js" */
import { chart } from "./chart.js";
import { byId, el, render } from "./dom.js";
import { ago, count, number, seconds, span, visible } from "./format.js";
import { badge } from "./locks.js";

const MOST_EVENTS = 20;

/**
 * @param {Detail | null} detail Null if the agent does not know the lock.
 * @param {string} id Empty if none is chosen.
 * @param {number} now The agent's clock.
 */
export function showDetail(detail, id, now) {
  const card = byId("detail");
  if (!detail) {
    render(card, el("p", { class: "empty" }, id ? "That lock is no longer held." : "Choose a lock to see its renewals."));
    return;
  }
  const { lock, events } = detail;
  card.className = `card ${lock?.state ?? "gone"}`;
  render(card,
    el("div", { class: "card-head" },
      el("h2", { class: "key" }, visible(lock?.key ?? events[0]?.key ?? id)),
      lock ? badge(lock) : el("span", { class: "badge gone" }, "Gone")),
    el("p", { class: "reason" }, visible(lock?.reason ?? "Nobody holds this lock now.")),
    chart(detail, now, Math.max(280, card.clientWidth - 24)),
    el("div", { class: "legend" },
      el("span", { class: "ttl" }, "PTTL"),
      el("span", { class: "idle" }, "Idle time"),
      el("span", { class: "renewal" }, "Renewal"),
      Boolean(lock?.period_ms) && el("span", { class: "due" }, "Renewal due")),
    lock && idleIsMasked(lock) &&
      el("p", { class: "note" }, "A waiter or reader keeps resetting the idle time, so the PTTL decides."),
    lock && el("dl", {}, ...facts(lock).flatMap(([name, value]) =>
      value === null ? [] : [el("div", {}, el("dt", {}, name), el("dd", {}, visible(value)))])),
    // Folded while the lock lives, so that the incidents below stay in view.
    events.length > 0 && (lock
      ? el("details", { class: "history" }, el("summary", {}, count(events.length, "recent event")), feed(events, now))
      : feed(events, now)));
}

/**
 * @param {LockEvent[]} events
 * @param {number} now
 */
function feed(events, now) {
  return el("ul", { class: "feed" }, ...events.slice(0, MOST_EVENTS).map(({ event, message, next_holder: next, at_ms: at }) =>
    el("li", { class: event }, el("p", {}, visible(next ? `${message} Next holder: ${next}.` : message)), timeAgo(at, now))));
}

/**
 * Idle time and PTTL add up to the lease, give or take Redis's rounding, unless others touch the key.
 * @param {Lock} lock
 */
function idleIsMasked({ state, pttl_ms: left, idle_seconds: idle, lease_ms: lease }) {
  return state === "stalled" && left !== null && idle !== null && lease !== null && left + (idle + 2) * 1000 < lease;
}

/**
 * @param {number} at
 * @param {number} now
 */
export function timeAgo(at, now) {
  return el("time", { title: new Date(at).toISOString() }, ago(at, now));
}

/**
 * @param {Lock} lock
 * @returns {[string, string | null][]}
 */
function facts(lock) {
  const known = (/** @type {number | null} */ value) => (value === null ? null : number(value));
  return [
    ["Holder", lock.holder ?? "unknown"],
    ["Group", lock.group],
    ["Format", `${lock.library} ${lock.kind}`],
    ["Lease", lock.lease_ms === null ? null : span(lock.lease_ms)],
    ["Renews every", lock.period_ms === null ? null : `${span(lock.period_ms)} (${lock.basis})`],
    ["Held for", seconds(lock.held_seconds) + (lock.held_too_long ? ", too long" : "")],
    ["Waiting clients", known(lock.waiters)],
    ["Queued", known(lock.queued)],
    ["Readers", known(lock.readers)],
    ["Owner", lock.owner],
  ];
}
