// One session for an operator: where it stands, what to do, and the timeline of its turns.

import { call } from "../api.js";
import { fill, h } from "../dom.js";
import { word } from "../format.js";
import { chatLink, controlLink } from "../links.js";
import { forget } from "../recents.js";
import { action, badge, pageHeader } from "../widgets.js";
import { reopen, stop } from "./lists.js";
import { live, section } from "./parts.js";
import { timeline } from "./timeline.js";

/**
 * @param {HTMLElement} main
 * @param {Visit} visit
 */
export function sessionPage(main, { query, signal }) {
  const session = query.get("session") ?? "";
  const draw = async () => {
    /** @type {SessionReport} */
    const report = await call("admin/GetSession", { session });
    return [standing(report), section("Timeline", timeline(report))];
  };
  const chat = h("a", { className: "button", href: chatLink(session) }, "Open chat");
  fill(main, pageHeader(session, chat), live(draw, signal));
}

/** @param {SessionReport} report */
function standing({ session: info, advice }) {
  const { session, state } = info;
  const done = () => {
    forget(session);
    location.hash = controlLink("sessions");
  };
  const reset = "This stops what is running, clears any tombstone, and archives the conversation.";
  const erase = `This erases ${session} and all of its content. It cannot be undone.`;
  const buttons = h(
    "div",
    "buttons",
    stop(info),
    word(state) === "tombstoned" && reopen({ session }),
    action("Reset", "admin/ResetSessions", { session }, { question: reset }),
    action("Delete", "admin/DeleteSession", { session }, { question: erase, done }),
  );
  const words = advice.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));
  return h("div", "card padded", h("div", "spread", badge(state), buttons), h("p", {}, ...words));
}
