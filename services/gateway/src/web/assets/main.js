// Signs in, and then shows the page that the address names.

import { outbox } from "./chat/outbox.js";
import { chatPage } from "./chat/page.js";
import { controlPage } from "./control/page.js";
import { sessionPage } from "./control/session.js";
import { fill, h } from "./dom.js";
import { sidebar } from "./sidebar.js";
import { isSignInLink, signIn } from "./sign-in.js";

/** @type {Record<string, (main: HTMLElement, visit: Visit) => void>} */
const ADMIN_PAGES = { "#/control": controlPage, "#/session": sessionPage };

addEventListener("hashchange", () => isSignInLink() && location.reload());
const { admin } = await signIn();
const main = h("main");
let visit = new AbortController();

function show() {
  visit.abort();
  visit = new AbortController();
  const [path, query] = location.hash.split("?");
  const page = (admin && ADMIN_PAGES[path]) || chatPage;
  page(main, { admin, query: new URLSearchParams(query), signal: visit.signal });
}

fill(document.body, sidebar(admin), main);
addEventListener("hashchange", show);
show();
outbox.flush();
