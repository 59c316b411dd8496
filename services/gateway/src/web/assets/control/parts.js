// What the control pages are made of.

import { explain } from "../api.js";
import { fill, h, update } from "../dom.js";
import { timelineLink } from "../links.js";
import { poll } from "../timing.js";

const POLL_MS = 2000;

/**
 * An element that is drawn again every few seconds. If that fails, it keeps what it last knew.
 * @param {() => Promise<Child[]>} draw
 * @param {AbortSignal} signal
 */
export function live(draw, signal) {
  const banner = h("p", { className: "banner", role: "status" });
  const content = h("div", "stack");
  const step = async () => {
    try {
      update(content, ...(await draw()));
      fill(banner);
    } catch (error) {
      update(banner, explain(error));
    }
  };
  poll(step, POLL_MS, signal);
  return h("div", "sheet", h("div", "stack", banner, content));
}

/**
 * On a narrow screen each row becomes a card, whose cells carry their column's name.
 * @template Row
 * @param {Row[]} rows
 * @param {Record<string, (row: Row) => Child | Child[]>} columns
 * @param {string} none
 */
export function table(rows, columns, none) {
  if (!rows.length) return h("p", "card none", none);
  const cells = (/** @type {Row} */ row) =>
    Object.entries(columns).map(([name, draw]) => {
      const cell = h("td", {}, h("div", name === "Actions" ? "buttons" : "", ...[draw(row)].flat()));
      cell.dataset.name = name;
      return cell;
    });
  const head = h(
    "thead",
    {},
    h("tr", {}, ...Object.keys(columns).map((name) => h("th", name === "Actions" ? "actions" : "", name))),
  );
  return h("div", "card", h("table", "rows", head, h("tbody", {}, ...rows.map((row) => h("tr", {}, ...cells(row))))));
}

/**
 * @param {string} title
 * @param {...Child} children
 */
export const section = (title, ...children) => h("section", {}, h("h2", {}, title), ...children);

/** @param {{ session: string }} row */
export const sessionLink = ({ session }) => h("a", { href: timelineLink(session) }, session);

/**
 * @param {string} text
 * @param {string} detail
 */
export const withDetail = (text, detail) => [h("span", {}, text), detail && h("small", "muted", detail)];

/**
 * @param {string} className
 * @param {[label: string, href: string, isCurrent: boolean][]} choices
 */
export function choiceLinks(className, choices) {
  const links = choices.map(([label, href, current]) => h("a", { href, ariaCurrent: current ? "page" : null }, label));
  return h("nav", className, ...links);
}
