// The way around: a new chat, the control page, and the latest sessions.

import { call, token } from "./api.js";
import { outbox } from "./chat/outbox.js";
import { h, update } from "./dom.js";
import { count, tone, word } from "./format.js";
import { icon, logo } from "./icons.js";
import { chatLink, controlLink } from "./links.js";
import { forgetAll, recents } from "./recents.js";
import { poll } from "./timing.js";
import { confirm } from "./widgets.js";

const SESSIONS = 12;
const POLL_MS = 4000;

/** @param {boolean} admin */
export function sidebar(admin) {
  /** @type {SessionInfo[]} */
  let sessions = [];
  const links = h("div", "links");
  const draw = () => update(links, ...pageLinks(admin), ...sessionLinks(sessions));
  const look = async () => {
    draw();
    if (admin) ({ sessions } = await call("admin/ListSessions", { page_size: SESSIONS }).catch(() => ({ sessions })));
    draw();
  };
  poll(look, POLL_MS);
  addEventListener("hashchange", draw);

  const element = h(
    "nav",
    { id: "sidebar", popover: "auto", ariaLabel: "Main" },
    h("div", "brand", logo(26), "Resurgo"),
    links,
    h("button", { className: "link", onclick: signOut }, icon("leave"), "Sign out"),
  );
  links.addEventListener("click", () => element.togglePopover(false));
  return element;
}

/**
 * @param {string} href
 * @param {boolean} current
 * @param {...Child} children
 */
const link = (href, current, ...children) =>
  h("a", { className: "link", href, ariaCurrent: current ? "page" : null }, ...children);

/** @param {boolean} admin */
const pageLinks = (admin) => [
  link("#/", false, icon("plus"), "New chat"),
  admin && link(controlLink("overview"), /^#\/(control|session)/.test(location.hash), icon("control"), "Control"),
];

/** @param {SessionInfo[]} sessions */
function sessionLinks(sessions) {
  const own = recents();
  const others = sessions.filter((it) => !own.some(({ session }) => session === it.session));
  /** @param {{ session: string, title?: string }} item */
  const item = ({ session, title = session }) => {
    const state = sessions.find((it) => it.session === session)?.state ?? "";
    const label = word(state);
    const dot = tone(state) !== "plain" && h("span", { className: `dot ${tone(state)}`, role: "img", title: label });
    return link(chatLink(session), location.hash === chatLink(session), h("span", "name", title), dot);
  };
  return [
    own.length > 0 && h("h2", {}, "Your chats"),
    ...own.map(item),
    others.length > 0 && h("h2", {}, own.length ? "Other sessions" : "Sessions"),
    ...others.map(item),
  ];
}

async function signOut() {
  const { length } = await outbox.list();
  if (length && !(await confirm(`Signing out discards ${count(length, "unsent message")}.`, "Sign out"))) return;
  await outbox.clear();
  forgetAll();
  token.forget();
  location.replace(location.pathname);
}
