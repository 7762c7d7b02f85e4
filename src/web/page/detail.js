// The chosen lock: its verdict, chart, holder and history.

/** @import { Detail, Lock } from "./api.js" */
import { chart } from "./chart.js";
import { byId, el, render } from "./dom.js";
import { ago, number, seconds, span, visible } from "./format.js";
import { badge } from "./locks.js";

const MOST_EVENTS = 3;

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
    lock && el("dl", {}, ...facts(lock).flatMap(([name, value]) =>
      value === null ? [] : [el("div", {}, el("dt", {}, name), el("dd", {}, visible(value)))])),
    events.length > 0 && el("ul", { class: "feed" }, ...events.slice(0, MOST_EVENTS).map((event) =>
      el("li", { class: event.event },
        el("p", {}, visible(event.message), event.next_holder && visible(` Next holder: ${event.next_holder}.`)),
        timeAgo(event.at_ms, now)))));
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
