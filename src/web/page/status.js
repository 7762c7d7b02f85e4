// Everything but the locks themselves: the headline, targets, incidents and server findings.

/** @import { Events, Incident, Page, Status, Target } from "./api.js" */
import { timeAgo } from "./detail.js";
import { byId, el, render } from "./dom.js";
import { ago, count, seconds, visible } from "./format.js";

const MOST_INCIDENTS = 8;
const RECENT_MS = 5 * 60 * 1000;

/**
 * @param {"good" | "warning" | "critical"} tone
 * @param {string} headline
 * @param {string} explanation
 */
export function showVerdict(tone, headline, explanation) {
  byId("verdict").className = tone;
  render(byId("verdict"), el("h1", {}, visible(headline)), el("p", {}, visible(explanation)));
  document.title = tone === "good" ? "lockdog" : `${visible(headline)} · lockdog`;
}

/**
 * Says the worst thing that is true. A partial view never counts as a healthy one.
 * @param {Page} worst The start of the unfiltered list.
 * @param {Status} status
 * @param {Events} recent
 * @returns {Parameters<typeof showVerdict>}
 */
export function verdict({ counts, locks, total, complete }, { targets, now_ms: now }, { incidents }) {
  const are = (/** @type {number} */ n) => `${count(n, "lock")} ${n === 1 ? "is" : "are"}`;
  const down = targets.find((target) => !target.up);
  const lost = incidents.find((one) => one.expired + one.vanished > 0 && now - one.updated_ms < RECENT_MS);
  const first = locks.at(0);
  const worstLock = first ? `${first.key}: ${first.reason}` : "";
  if (counts.stalled > 0) return ["critical", `${are(counts.stalled)} stalled`, worstLock];
  if (down) return ["critical", `Cannot see ${down.target}`, down.error ?? "Redis does not answer."];
  if (lost) return ["warning", "Locks were lost in the last 5 minutes", lost.summary];
  if (counts.immortal > 0) return ["warning", `${are(counts.immortal)} without a TTL`, worstLock];
  if (first?.held_too_long) {
    return ["warning", "A lock is held too long", `${first.key} has been held for ${seconds(first.held_seconds)}, past its group's limit.`];
  }
  if (!complete) return ["warning", "The picture is incomplete", "Nothing is wrong with the locks seen so far."];
  if (total === 0) return ["good", "No lock is held", "If you expected some, name their keys with --match."];
  return ["good", "No lock is in trouble", `Watching ${count(total, "lock")}.`];
}

/**
 * @param {Target[]} targets
 * @param {string} chosen
 */
export function showTargets(targets, chosen) {
  render(byId("targets"), ...targets.map((target) => {
    const { up, ready, coverage, sweep_age_seconds: age, degraded } = target;
    const swept = coverage < 1 ? `${Math.floor(coverage * 100)}% covered` : `swept ${ago(0, (age ?? 0) * 1000)}`;
    const note = !up ? "unreachable" : !ready ? "first sweep…" : swept;
    return el("button", {
      type: "button",
      class: `target ${!up ? "critical" : coverage < 1 ? "warning" : "good"}`,
      title: target.error && visible(target.error),
      disabled: targets.length === 1,
      "aria-pressed": String(chosen === target.target),
      "data-target": chosen === target.target ? "" : target.target,
    },
    visible(target.target),
    el("small", {}, note, degraded.length > 0 && ` · without ${degraded.join(", ").replaceAll("_", " ")}`));
  }));

  const findings = targets.flatMap(({ target, findings }) => findings.map((finding) => ({ ...finding, target })));
  byId("findings").hidden = findings.length === 0;
  render(byId("findings"),
    el("div", { class: "card-head" }, el("h2", {}, "Findings ", el("small", {}, "open one for its fix"))),
    el("ul", { class: "feed" }, ...findings.map(({ target, severity, acknowledged, message, fix }) =>
      el("li", { class: acknowledged ? "info" : severity },
        el("details", {},
          el("summary", {}, visible(targets.length > 1 ? `${target}: ${message}` : message)),
          el("p", {}, visible(fix))),
        el("small", {}, acknowledged ? "acknowledged" : severity)))));
}

/**
 * @param {Events} recent
 * @param {number} now The agent's clock.
 */
export function showIncidents({ incidents, events }, now) {
  const keyButton = (/** @type {Incident} */ { target }, /** @type {string} */ key) => {
    const id = events.find((event) => event.key === key && event.target === target)?.id ?? encodeURIComponent(key);
    return el("button", { type: "button", class: "key chip", "data-lock": id, "data-at": target }, visible(key));
  };
  const items = incidents.slice(0, MOST_INCIDENTS).map((incident) =>
    el("li", { class: incident.ongoing ? "stalled" : incident.expired + incident.vanished > 0 ? "expired" : "recovered" },
      el("div", {}, el("p", {}, visible(incident.summary)), ...incident.keys.map((key) => keyButton(incident, key))),
      incident.ongoing ? el("small", { class: "ongoing" }, "ongoing") : timeAgo(incident.updated_ms, now)));
  render(byId("incidents"), items.length > 0
    ? el("ul", { class: "feed" }, ...items)
    : el("p", { class: "empty" }, "No stall or expiry since the agent started."));
}
