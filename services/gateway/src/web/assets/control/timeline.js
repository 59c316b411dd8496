// Draws what happened to each turn: its attempts, crashes, recovery decisions and deliveries.

import { h } from "../dom.js";
import { count, duration, time, tone, word } from "../format.js";
import { badge } from "../widgets.js";
import { deliveryButtons } from "./lists.js";

/**
 * @typedef {object} Step
 * @property {number} ms
 * @property {Tone} tone
 * @property {string} title
 * @property {string} [detail]
 * @property {string} [phase] What the turn is in from here to the next step.
 * @property {Child[]} [buttons]
 */

/** @type {Record<string, string>} */
const TAILS = {
  input: "before the model had answered",
  tool_result: "after a tool's result",
  open_call: "with a tool call open",
  unknown_effect: "during an effect whose outcome is unknown",
  approval: "while it waited for an approval",
  reply: "after its reply was stored",
};

/** @type {Record<string, [Tone, string]>} */
const DECISIONS = {
  resume: ["busy", "Resumed"],
  resume_restart_safe: ["busy", "Resumed with replay-safe tools only"],
  complete: ["good", "Found complete"],
  resend_notice: ["warn", "Not repeated; asked for a resend"],
  fail: ["bad", "Not resumed"],
  tombstone: ["bad", "Tombstoned"],
};

const OUTAGE = "Down";
/** However short a phase was, it gets this share of the bar, so that its name fits. */
const LEAST_SHARE = 0.2;

/** @param {SessionReport} report */
export function timeline({ turns, events, deliveries, delivered }) {
  if (!turns.length) return h("p", "card none", "It has no turns.");
  const cards = turns.toReversed().map((turn) => {
    const isOwn = (/** @type {{ turn_id: string }} */ it) => it.turn_id === turn.turn_id;
    const sends = [...delivered.filter(isOwn).map(deliveredStep), ...deliveries.filter(isOwn).map(deliveryStep)];
    return turnCard(turn, events.filter(isOwn), sends);
  });
  return h("div", "timeline", ...cards);
}

/**
 * @param {TurnInfo} turn
 * @param {RecoveryEvent[]} events
 * @param {Step[]} sends
 */
function turnCard(turn, events, sends) {
  const { admitted_ms, settled_ms, usage } = turn;
  const tokens = (usage?.input_tokens ?? 0) + (usage?.output_tokens ?? 0);
  const facts = [
    time(admitted_ms),
    word(turn.source),
    settled_ms && duration(settled_ms - admitted_ms),
    tokens && count(tokens, "token"),
  ];
  const summary = h("span", "muted", facts.filter(Boolean).join(" · "));
  const head = h("header", {}, badge(turn.status), h("code", {}, turn.turn_id), summary);
  if (!events.length && !sends.length) return h("article", "card padded", head);
  const story = storyOf(turn, events);
  const steps = [...story, ...sends].sort((a, b) => (a.ms || Infinity) - (b.ms || Infinity)).map(stepView);
  return h("article", "card padded", head, events.length > 0 && bar(story), h("ol", "steps", ...steps));
}

/**
 * @param {TurnInfo} turn
 * @param {RecoveryEvent[]} events
 */
function storyOf(turn, events) {
  /** @type {Step[]} */
  const steps = [{ ms: turn.admitted_ms, tone: "plain", title: "Accepted and stored", phase: "First run" }];
  // The other events say how an attempt ended, which the next step shows too. One that was refunded never began.
  const decisions = events.filter(
    ({ action, status }, index) =>
      !action.startsWith("resume") || (status === "started" && events[index + 1]?.status !== "refunded"),
  );
  let attempts = 0;
  for (const { action, state, reason, gateway, interrupted_ms, time_ms } of decisions) {
    // A crash dates from the last sign of life, which can be older than the step before it.
    const ms = Math.max(interrupted_ms, steps[steps.length - 1].ms);
    if (state !== "approval") {
      steps.push({ ms, tone: "bad", title: "Interrupted", detail: `It stopped ${TAILS[state]}.`, phase: OUTAGE });
    }
    const [color, decision] = DECISIONS[action] ?? ["plain", action];
    const resumed = action.startsWith("resume");
    const title = resumed && gateway ? `${decision} on gateway ${gateway}` : decision;
    const phase = resumed ? `Attempt ${++attempts}` : undefined;
    steps.push({ ms: time_ms, tone: color, title, detail: `Because ${reason}.`, phase });
  }
  const title = turn.settled_ms ? `Settled: ${word(turn.status)}` : `Now ${word(turn.status)}`;
  return [...steps, { ms: turn.settled_ms, tone: tone(turn.status), title }];
}

/**
 * @param {DeliveryInfo} delivery
 * @returns {Step}
 */
function deliveryStep(delivery) {
  const { created_ms, state, route, detail, text } = delivery;
  const title = `Delivery to ${route?.account}: ${word(state)}`;
  return { ms: created_ms, tone: tone(state), title, detail: detail || text, buttons: deliveryButtons(delivery) };
}

/**
 * @param {Delivered} delivered
 * @returns {Step}
 */
function deliveredStep({ account, time_ms, tries }) {
  return {
    ms: time_ms,
    tone: "good",
    title: `Delivered to ${account}`,
    detail: tries > 1 ? `It took ${tries} tries.` : "",
  };
}

/** @param {Step[]} story */
function bar(story) {
  const phases = story.flatMap(({ ms, phase }, index) => {
    const end = story[index + 1]?.ms;
    return phase ? { phase, length: end ? Math.max(end - ms, 0) : undefined } : [];
  });
  const longest = Math.max(1, ...phases.map(({ length }) => length ?? 0));
  const segments = phases.map(({ phase, length }) => {
    const label = h("small", {}, length === undefined ? "now" : length > 0 && duration(length));
    const segment = h("div", phase === OUTAGE ? "outage" : "run", h("span", {}, phase), label);
    segment.style.flexGrow = String(Math.max((length ?? longest) / longest, LEAST_SHARE) / LEAST_SHARE);
    return segment;
  });
  return h("div", "bar", ...segments);
}

/** @param {Step} step */
function stepView({ ms, tone, title, detail, buttons = [] }) {
  const words = h(
    "div",
    {},
    h("strong", {}, title),
    detail && h("p", "muted", detail),
    h("div", "buttons", ...buttons),
  );
  return h("li", tone, words, h("time", "muted", ms ? time(ms) : ""));
}
