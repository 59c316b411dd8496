// The small parts that several pages use.

import { call, explain } from "./api.js";
import { h } from "./dom.js";
import { exact, tone, word } from "./format.js";
import { icon } from "./icons.js";
import { refresh } from "./timing.js";

const TOAST_MS = 6000;

/** @param {string} name A state, as an enum's name or in words. */
export const badge = (name, color = tone(name)) => h("span", `badge ${color}`, word(name));

/**
 * @param {Child} label
 * @param {() => unknown} onclick
 */
export const button = (label, onclick, className = "") =>
  h("button", { type: "button", className: `button ${className}`, onclick }, label);

/**
 * @param {Parameters<typeof icon>[0]} name
 * @param {string} label
 * @param {() => unknown} onclick
 */
export const iconButton = (name, label, onclick) =>
  Object.assign(button(icon(name), onclick, "quiet square"), { title: label, ariaLabel: label });

/**
 * A button that calls a method, after asking `question` if there is one.
 * @param {string} label
 * @param {string} method
 * @param {object} message
 * @param {{ question?: string, className?: string, done?: () => unknown }} options
 */
export function action(label, method, message, { question, className = "", done } = {}) {
  const perform = async () => {
    if (element.ariaBusy || (question && !(await confirm(question, label)))) return;
    element.ariaBusy = "true";
    await call(method, message).then(done, (error) => toast(explain(error)));
    element.ariaBusy = null;
    refresh();
  };
  const element = button(label, perform, className);
  // Buttons that look alike and act on different things must differ, or `update` would keep the old.
  element.value = JSON.stringify(message);
  return element;
}

/** @param {ApprovalRequest} request */
export const approvalButtons = ({ approval_id }) => [
  action("Approve", "admin/DecideApproval", { approval_id, approve: true }, { className: "primary" }),
  action("Deny", "admin/DecideApproval", { approval_id, approve: false }),
];

/**
 * A call's arguments, a line for each. What is not a JSON object is shown as it was written.
 * @param {string} json
 */
export function argumentList(json) {
  const rows = Object.entries(parseArguments(json)).flatMap(([name, value]) => [
    h("dt", {}, exact(name)),
    h("dd", {}, exact(value)),
  ]);
  return h("dl", "arguments", ...rows);
}

/**
 * @param {string} json
 * @returns {Record<string, string>}
 */
export function parseArguments(json) {
  try {
    const fields = Object.entries(json.trimStart().startsWith("{") ? JSON.parse(json) : null);
    // JavaScript would round a long number, such as an id.
    if (/[:,[]\s*-?\d{16}/.test(json)) return { arguments: json };
    return Object.fromEntries(fields.map(([name, it]) => [name, typeof it === "string" ? it : JSON.stringify(it)]));
  } catch {
    return { arguments: json };
  }
}

/** @param {string} text */
export function toast(text) {
  document.querySelector(".toast")?.remove();
  const element = document.body.appendChild(h("div", { className: "toast", role: "alert" }, text));
  setTimeout(() => element.remove(), TOAST_MS);
}

/**
 * @param {string} question
 * @param {string} verb
 * @returns {Promise<boolean>}
 */
export function confirm(question, verb) {
  const cancel = button("Go back", () => dialog.close());
  const proceed = button(verb, () => dialog.close("yes"), "danger");
  const dialog = h("dialog", { ariaLabel: verb }, h("p", {}, question), h("div", "buttons", cancel, proceed));
  document.body.appendChild(dialog).showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

/**
 * The bar at the top of a page. On a narrow screen it opens the sidebar.
 * @param {string} title
 * @param {...Child} rest
 */
export function pageHeader(title, ...rest) {
  document.title = `${title} · Resurgo`;
  const menu = iconButton("menu", "Menu", () => document.getElementById("sidebar")?.togglePopover());
  menu.classList.add("menu");
  return h("header", "page-header", menu, h("h1", {}, title), ...rest);
}
