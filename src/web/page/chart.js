// PTTL against idle time. On a lock that only its holder touches, the two mirror each other and
// every renewal resets both; in a stall they cross.

/** @import { Detail, Sample } from "./api.js" */
import { el } from "./dom.js";
import { span } from "./format.js";

/** @typedef {{ at: number, value: number }} Point */

const HEIGHT = 210;
const MARGIN = { top: 18, right: 12, bottom: 24, left: 50 };
const SECOND = 1000;
const ROUND_STEPS = [0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 21600, 86400].map((s) => s * SECOND);

/**
 * @param {Detail} detail
 * @param {number} now The agent's clock.
 * @param {number} width
 */
export function chart({ lock, samples, events }, now, width) {
  const lease = lock?.lease_ms ?? null;
  const end = lock ? now : Math.min(now, (samples.at(-1)?.at_ms ?? now) + 2 * SECOND);
  const period = Math.max(20 * SECOND, Math.min(end - (samples[0]?.at_ms ?? end), Math.max(45 * SECOND, 3 * (lease ?? 0))));
  const start = end - period;
  const looks = lock ? [...samples, { ...lock, at_ms: now, renewed: false, acquired: false }] : samples;
  const shown = looks.filter((_, index) => (looks[index + 1]?.at_ms ?? end) >= start);

  const highest = Math.max(SECOND, lease ?? 0, ...shown.flatMap((look) => [look.pttl_ms ?? 0, idleMs(look) ?? 0]));
  const step = roundStep(highest / 4);
  const top = Math.ceil(highest / step) * step;
  const [left, right, floor] = [MARGIN.left, width - MARGIN.right, HEIGHT - MARGIN.bottom];
  const x = (/** @type {number} */ at) => left + ((at - start) / period) * (right - left);
  const y = (/** @type {number} */ value) => floor - (value / top) * (floor - MARGIN.top);
  const path = (/** @type {Point[]} */ points) =>
    points.map(({ at, value }, index) => `${index ? "L" : "M"}${x(at).toFixed(1)} ${y(value).toFixed(1)}`).join("");

  const { ttl, renewals } = ttlLine(shown, lease);
  const idle = shown.flatMap((look) => {
    const value = idleMs(look);
    return value === null ? [] : [{ at: look.at_ms, value }];
  });
  const due = lease !== null && lock?.period_ms ? lease - lock.period_ms : null;
  const ground = (/** @type {Point} */ point) => ({ at: point.at, value: 0 });

  return el("svg", { class: "chart", viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": "PTTL and idle time" },
    el("clipPath", { id: "plot" }, el("rect", { x: left, width: width - left, height: HEIGHT })),
    el("g", { class: "axis" },
      ...multiples(step, top).flatMap((value) => [
        el("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
        el("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, span(value)),
      ]),
      ...multiples(roundStep(period / 5), period).map((back) =>
        el("text", { x: x(end - back), y: HEIGHT - 6, "text-anchor": "middle" },
          back > 0 ? `−${span(back)}` : lock ? "now" : "end"))),
    el("g", { "clip-path": "url(#plot)" },
      due !== null && el("line", { class: "due", x1: left, x2: right, y1: y(due), y2: y(due) }),
      ttl.length > 0 && el("path", { class: "ttl-area", d: path([ground(ttl[0]), ...ttl, ground(ttl[ttl.length - 1])]) }),
      el("path", { class: "idle-line", d: path(idle) }),
      el("path", { class: "ttl-line", d: path(ttl) }),
      ...renewals.map(({ at, value }) => el("circle", { class: "renewal", cx: x(at), cy: y(value), r: 3.5 })),
      ...events.filter((event) => event.at_ms >= start).map(({ at_ms: at, event }) =>
        el("g", { class: `mark ${event}` },
          el("line", { x1: x(at), x2: x(at), y1: MARGIN.top - 4, y2: floor }),
          el("text", { x: Math.min(x(at), right - 18), y: 10, "text-anchor": "middle" }, event)))));
}

/**
 * The sawtooth that the looks imply: a TTL only falls, a second a second, until it is reset.
 * @param {Sample[]} looks
 * @param {number | null} lease
 */
function ttlLine(looks, lease) {
  /** @type {Point[]} */ const ttl = [];
  /** @type {Point[]} */ const renewals = [];
  for (const { at_ms: at, pttl_ms: value, renewed, acquired } of looks) {
    if (value === null) continue;
    const last = ttl.at(-1);
    if (last && (renewed || acquired)) {
      const resetAt = Math.max(last.at, at - Math.max(0, (lease ?? value) - value));
      const peak = { at: resetAt, value: value + (at - resetAt) };
      ttl.push({ at: resetAt, value: Math.max(0, last.value - (resetAt - last.at)) }, peak);
      if (renewed) renewals.push(peak);
    }
    ttl.push({ at, value });
  }
  return { ttl, renewals };
}

/** @param {Sample} look */
function idleMs(look) {
  return look.idle_seconds === null ? null : look.idle_seconds * SECOND;
}

/** @param {number} least */
function roundStep(least) {
  return ROUND_STEPS.find((step) => step >= least) ?? least;
}

/**
 * @param {number} step
 * @param {number} most
 */
function multiples(step, most) {
  return Array.from({ length: Math.floor(most / step) + 1 }, (_, index) => index * step);
}
