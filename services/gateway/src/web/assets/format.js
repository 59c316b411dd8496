// Values in the words that people read.

const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const CALENDAR = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

/** @param {number} ms */
export function time(ms) {
  const isToday = new Date(ms).toDateString() === new Date().toDateString();
  return ms ? (isToday ? CLOCK : CALENDAR).format(ms) : "–";
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  return ms < 3_600_000 ? `${Math.round(ms / 60_000)} min` : `${(ms / 3_600_000).toFixed(1)} h`;
}

/**
 * `TURN_STATUS_NEEDS_RESEND` is "needs resend".
 * @param {string} name
 */
export function word(name) {
  const value = name.replace(/^([A-Z]+_(STATUS|STATE|KIND|OUTCOME)|SOURCE)_/, "");
  return value.replaceAll("_", " ").toLowerCase();
}

/** @type {[Tone, string[]][]} */
const TONES = [
  ["good", ["connected", "completed", "succeeded", "done", "healthy", "active"]],
  ["busy", ["running", "queued", "sending", "pending"]],
  ["warn", ["waiting", "interrupted", "draining", "disconnected", "paused", "needs resend", "may have run", "unknown"]],
  ["bad", ["tombstoned", "abandoned", "failed", "lost", "dead", "timed out", "tripped"]],
];

/**
 * @param {string} name
 * @returns {Tone}
 */
export const tone = (name) => TONES.find(([, words]) => words.includes(word(name)))?.[0] ?? "plain";

/**
 * @param {number} amount
 * @param {string} noun
 */
export const count = (amount, noun) => `${amount.toLocaleString()} ${noun}${amount === 1 ? "" : "s"}`;

/**
 * Spells out the characters that could hide or reorder what someone is asked to approve.
 * @param {string} text
 */
export const exact = (text) =>
  text.replace(/(?![\n\t])[\p{Cc}\p{Cf}]/gu, (hidden) => `\\u{${hidden.codePointAt(0)?.toString(16)}}`);
