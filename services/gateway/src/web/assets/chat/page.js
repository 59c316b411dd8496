// The chat page: one session's transcript, its unsent messages, and the composer.

import { call, explain, Refusal } from "../api.js";
import { fill, h, update } from "../dom.js";
import { icon, logo } from "../icons.js";
import { chatLink, timelineLink } from "../links.js";
import { remember, titleOf } from "../recents.js";
import { refresh } from "../timing.js";
import { button, confirm, iconButton, pageHeader, toast } from "../widgets.js";
import { Composer } from "./composer.js";
import { follow } from "./feed.js";
import { outbox, randomHex } from "./outbox.js";
import { Transcript } from "./transcript.js";
import { bubble } from "./turn.js";

const OFFLINE = "Reconnecting… What you send is kept, and goes out once the gateway is back.";
const START_OVER = "This stops what is running, and archives the conversation. The agent will no longer see it.";

/**
 * @param {HTMLElement} main
 * @param {Visit} visit
 */
export function chatPage(main, { admin, query, signal }) {
  const session = query.get("session") ?? `web-${randomHex(8)}`;
  const transcript = new Transcript(session, admin);
  const header = h("div");
  const unsent = h("div", "unsent");
  const banner = h("p", { className: "banner", role: "status" });
  const welcome = Object.assign(welcomeView(), { hidden: query.has("session") });
  const scroller = h("div", "scroller", h("div", "column", welcome, transcript.element, unsent));

  // Commands from buttons skip the outbox: sent later, they would hit a turn that was not meant.
  const command = (/** @type {string} */ text) =>
    call("chat/SendMessage", { session, text }).then(refresh, (error) => toast(explain(error)));
  const stop = iconButton("stop", "Stop", () => command("/stop"));
  Object.assign(stop, { hidden: true, className: "button square stop" });

  const showHeader = () => {
    const startOver = async () => (await confirm(START_OVER, "Start over")) && command("/new");
    const timeline = h(
      "a",
      { className: "button quiet square", href: timelineLink(session), title: "Timeline" },
      icon("timeline"),
    );
    const tools = transcript.isEmpty ? [] : [admin && timeline, iconButton("restart", "Start over", startOver)];
    const title = titleOf(session) ?? (query.has("session") ? session : "New chat");
    if (!signal.aborted) update(header, pageHeader(title, ...tools));
  };

  const composer = new Composer(async (text, images) => {
    await outbox.add(session, text, images);
    remember(session, query.has("session") ? session : text.trim() || "An image");
    history.replaceState(null, "", chatLink(session));
    scroller.scrollTop = 0;
    showHeader();
    refresh();
  }, stop);

  const showUnsent = async () => {
    const messages = (await outbox.list()).filter((it) => it.request.session === session);
    fill(unsent, ...messages.map((message) => unsentView(message, composer)));
  };
  outbox.addEventListener("change", showUnsent, { signal });
  transcript.addEventListener("change", () => {
    welcome.hidden = !transcript.isEmpty;
    stop.hidden = !transcript.isBusy;
    showHeader();
  });

  fill(main, header, scroller, h("div", "column dock", banner, composer.element));
  showHeader();
  showUnsent();
  composer.focus();
  follow(
    transcript,
    (trouble) => fill(banner, trouble instanceof Refusal ? explain(trouble) : !!trouble && OFFLINE),
    signal,
  );
}

function welcomeView() {
  return h(
    "div",
    "welcome",
    logo(48),
    h("h2", {}, "What shall we work on?"),
    h(
      "p",
      "muted",
      "A restart will not lose your message or its answer. ",
      h("code", {}, "/help"),
      " lists the commands.",
    ),
  );
}

/**
 * @param {Unsent} message
 * @param {Composer} composer
 */
function unsentView(message, composer) {
  const { request, refusal } = message;
  const edit = () => outbox.remove(message).then(() => composer.restore(request.text, request.images));
  const state = refusal
    ? h(
        "p",
        "state problem",
        `Not sent: ${refusal}`,
        button("Edit", edit),
        button("Discard", () => outbox.remove(message)),
      )
    : h("p", "state", "Waiting to be sent");
  return h("div", refusal ? "refused" : "pending", bubble(request.text, request.images), state);
}
