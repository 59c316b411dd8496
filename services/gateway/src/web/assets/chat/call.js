// One tool call: what was asked, any approval that it needs, and how it came out.

import { fill, h } from "../dom.js";
import { exact, time, tone } from "../format.js";
import { icon } from "../icons.js";
import { approvalButtons, argumentList, badge, parseArguments } from "../widgets.js";

const GIST_LENGTH = 200;

export class CallView {
  #name = h("strong", {}, "Tool");
  #gist = h("span", "gist");
  #state = h("span");
  #arguments = h("div");
  #ending = h("div");
  element = h(
    "details",
    "call",
    h("summary", {}, icon("chevron"), this.#name, this.#gist, this.#state),
    this.#arguments,
    this.#ending,
  );

  /**
   * @param {string} name
   * @param {string} json
   */
  describe(name, json) {
    const fields = parseArguments(json);
    const gist = fields.command ?? fields.path ?? Object.values(fields)[0] ?? "";
    fill(this.#name, name);
    fill(this.#gist, exact(gist.slice(0, GIST_LENGTH)));
    fill(this.#arguments, argumentList(json));
    this.showState("pending");
  }

  /**
   * @param {ApprovalRequest} request
   * @param {boolean} mayDecide
   */
  ask(request, mayDecide) {
    this.describe(request.tool, request.arguments);
    this.showState("needs approval", "warn");
    const question = `${mayDecide ? "Run this?" : "An owner must approve this."} It expires at ${time(request.expires_ms)}.`;
    fill(this.#ending, h("div", "approval", h("span", {}, question), ...(mayDecide ? approvalButtons(request) : [])));
  }

  /**
   * A call that needs attention opens itself.
   * @param {string} state
   */
  showState(state, color = tone(state)) {
    this.element.className = `call ${color}`;
    this.element.open = color === "warn";
    fill(this.#state, badge(state, color));
    fill(this.#ending);
  }

  /** @param {ToolResult} result */
  finish({ outcome, output }) {
    this.showState(outcome);
    fill(this.#ending, h("pre", { className: "output", tabIndex: 0 }, output || "No output."));
  }
}
