// Numbers, times and foreign text as people read them.

export const UNKNOWN = "–";

const ESCAPES = new Map([["\n", "\\n"], ["\r", "\\r"], ["\t", "\\t"]]);

/**
 * Spells out the characters that are invisible, or that would rearrange the line around them.
 * @param {string} text
 */
export function visible(text) {
  return text.replace(
    /[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu,
    (character) => ESCAPES.get(character) ?? `\\u{${character.charCodeAt(0).toString(16)}}`,
  );
}

/** @param {number | null} ms */
export function span(ms) {
  if (ms === null) return UNKNOWN;
  const seconds = Math.round(ms / 1000);
  if (ms < 9950) return `${Math.round(ms / 100) / 10}s`;
  if (seconds < 120) return `${seconds}s`;
  const whole = (/** @type {number} */ unit) => Math.floor(seconds / unit);
  const twoUnits = seconds < 3600 ? `${whole(60)}m ${seconds % 60}s`
    : seconds < 86400 ? `${whole(3600)}h ${whole(60) % 60}m`
    : `${whole(86400)}d ${whole(3600) % 24}h`;
  return twoUnits.replace(/ 0.$/, "");
}

/** @param {number | null} value */
export function seconds(value) {
  return span(value === null ? null : Math.floor(value) * 1000);
}

/** @param {number} value */
export function number(value) {
  return value.toLocaleString("en");
}

/**
 * @param {number} value
 * @param {string} noun
 */
export function count(value, noun) {
  return `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/**
 * @param {number} atMs
 * @param {number} nowMs
 */
export function ago(atMs, nowMs) {
  return nowMs - atMs < 1500 ? "just now" : `${seconds((nowMs - atMs) / 1000)} ago`;
}
