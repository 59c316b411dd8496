// One turn: its input, what the agent did and said, and where it stands.

import { fill, h, prose } from "../dom.js";
import { time, word } from "../format.js";
import { icon } from "../icons.js";
import { timelineLink } from "../links.js";
import { CallView } from "./call.js";

/** @type {Record<string, string>} */
const UNSETTLED = {
  queued: "Queued",
  running: "Working",
  waiting: "Waiting",
  interrupted: "Interrupted, and about to resume",
};

/** @type {Record<string, [Tone, string]>} */
const NOTICES = {
  resend: ["warn", "Interrupted, and not safe to repeat"],
  failure: ["bad", "No answer"],
  tombstone: ["bad", "Session closed"],
  evidence: ["plain", "A late result"],
  report: ["plain", "Report"],
};

export class TurnView {
  status = "";
  #entries = h("div", "entries");
  // Screen readers hear the stored response once, instead of each state of its draft.
  #draft = h("div", { className: "draft", ariaHidden: "true" });
  #standing = h("p", "standing");
  element = h("article", "turn", this.#entries, this.#draft, this.#standing);
  /** @type {Map<string, CallView>} */
  #calls = new Map();
  #timeline;
  #admin;

  /**
   * @param {string} session
   * @param {boolean} admin
   */
  constructor(session, admin) {
    this.#admin = admin;
    this.#timeline = () => admin && h("a", { href: timelineLink(session) }, "See the timeline");
  }

  get isUnsettled() {
    return word(this.status) in UNSETTLED;
  }

  /** @param {string} status */
  showStatus(status) {
    this.status = status;
    this.#standing.className = `standing ${word(status)}`;
    fill(this.#standing, UNSETTLED[word(status)]);
    if (!this.isUnsettled) this.showDraft("");
  }

  /**
   * After a connect, when the start of a response that is streaming has been missed.
   * @param {string} status
   */
  rejoin(status) {
    this.showStatus(status);
    this.showDraft("");
    this.#draft.classList.toggle("partial", word(status) === "running");
  }

  /** @param {string} html */
  showDraft(html) {
    fill(this.#draft, html && prose(html));
    if (!html) this.#draft.classList.remove("partial");
  }

  /** @param {Entry} entry */
  append(entry) {
    const { input, response, intent, result, approval_request: request, approval_decision: decision } = entry;
    this.showDraft("");
    if (input) this.#entries.append(inputView(input, entry.time_ms));
    if (entry.note) this.#divide("Interrupted by a restart, and resumed", this.#timeline());
    if (entry.summary) this.#divide("Older messages were summarised for the model");
    if (entry.notice) this.#entries.append(this.#notice(entry.notice.kind, entry.html));
    else if (entry.html) this.#entries.append(h("div", "reply", prose(entry.html)));

    for (const call of response?.calls ?? []) this.#call(call.id).describe(call.name, call.arguments);
    if (request) this.#call(request.call_id).ask(request, this.#admin);
    if (decision) this.#call(decision.call_id).showState(decision.approved ? "approved" : "denied");
    if (intent) this.#call(intent.call_id).showState("running");
    if (result) this.#call(result.call_id).finish(result);
  }

  /** @param {...Child} words */
  #divide(...words) {
    this.#entries.append(h("p", "divider", h("span", {}, icon("restart"), ...words)));
  }

  /**
   * @param {string} kind
   * @param {string} html
   */
  #notice(kind, html) {
    if (!(word(kind) in NOTICES)) return h("div", "remark", prose(html));
    const [tone, title] = NOTICES[word(kind)];
    const isTrouble = tone !== "plain";
    const heading = h(
      "div",
      "heading",
      isTrouble && icon("alert"),
      h("strong", {}, title),
      isTrouble && this.#timeline(),
    );
    return h("div", `notice ${tone}`, heading, prose(html));
  }

  /**
   * A call's start may be on an earlier page than its result.
   * @param {string} id
   */
  #call(id) {
    const call = this.#calls.get(id) ?? new CallView();
    if (!this.#calls.has(id)) this.#entries.append(call.element);
    this.#calls.set(id, call);
    return call;
  }
}

/**
 * @param {NonNullable<Entry["input"]>} input
 * @param {number} ms
 */
function inputView({ text, images, kind, sender }, ms) {
  if (word(kind) === "system")
    return h("div", "notice plain", h("strong", {}, "From Resurgo"), h("p", "verbatim", text));
  return Object.assign(bubble(text, images, sender), { title: time(ms) });
}

/**
 * @param {string} text
 * @param {Picture[]} images
 */
export function bubble(text, images, sender = "") {
  return h("div", "bubble", sender && h("small", {}, sender), ...images.map(picture), text && h("p", "verbatim", text));
}

/** @param {Picture} image */
export const picture = ({ media_type, data }) =>
  h("img", { src: `data:${media_type};base64,${data}`, alt: "An image" });
