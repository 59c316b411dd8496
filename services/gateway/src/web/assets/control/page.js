// The control page: a tab for each thing that an operator looks after.

import { fill } from "../dom.js";
import { controlLink } from "../links.js";
import { pageHeader } from "../widgets.js";
import { approvals, deliveries, schedules, sessions, tasks } from "./lists.js";
import { overview } from "./overview.js";
import { choiceLinks, live } from "./parts.js";

/** @type {[string, (query: URLSearchParams) => Promise<Child[]>][]} */
const TABS = Object.entries({ overview, sessions, approvals, tasks, schedules, deliveries });

/**
 * @param {HTMLElement} main
 * @param {Visit} visit
 */
export function controlPage(main, { query, signal }) {
  const [chosen, draw] = TABS.find(([name]) => name === query.get("tab")) ?? TABS[0];
  const tabs = choiceLinks(
    "tabs",
    TABS.map(([name]) => [name, controlLink(name), name === chosen]),
  );
  const content = live(() => draw(query), signal);
  fill(main, pageHeader("Control"), tabs, content);

  const current = /** @type {HTMLElement} */ (tabs.querySelector("[aria-current]"));
  current.scrollIntoView({ block: "nearest", inline: "center" });
  // The tab that was chosen by keyboard has just been replaced.
  if (document.activeElement === document.body) current.focus({ focusVisible: false });
}
