// The control page's lists, each a page at a time.

import { call } from "../api.js";
import { h } from "../dom.js";
import { count, time, word } from "../format.js";
import { chatLink, controlLink } from "../links.js";
import { action, approvalButtons, argumentList, badge } from "../widgets.js";
import { choiceLinks, sessionLink, table, withDetail } from "./parts.js";

const PAGE = 50;

/**
 * One page of an admin list, with links to the pages around it.
 * @template Row
 * @param {string} method Such as `ListTasks`, whose rows are in `tasks`.
 * @param {URLSearchParams} query
 * @param {object} filter
 * @param {Record<string, (row: Row) => Child | Child[]>} columns
 * @param {string} none
 */
async function paged(method, query, filter, columns, none) {
  const page_token = query.get("page") ?? "";
  const page = await call(`admin/${method}`, { ...filter, page_size: PAGE, page_token });
  /** @type {(label: string, token: string) => Child} */
  const link = (label, token) =>
    h("a", { className: "button", href: controlLink("", { ...Object.fromEntries(query), page: token }) }, label);
  return [
    table(page[method.slice("List".length).toLowerCase()], columns, none),
    h("div", "buttons", page_token && link("Newest", ""), page.next_page_token && link("Older", page.next_page_token)),
  ];
}

/**
 * @param {string} tab
 * @param {string} chosen
 * @param {Record<string, string>} labels By state.
 */
const filters = (tab, chosen, labels) =>
  choiceLinks(
    "filters",
    Object.entries(labels).map(([state, label]) => [label, controlLink(tab, { state }), state === chosen]),
  );

const SESSION_STATES = {
  "": "All",
  running: "Running",
  queued: "Queued",
  waiting: "Waiting",
  interrupted: "Interrupted",
  tombstoned: "Tombstoned",
};

/** @param {object} target */
export const reopen = (target, label = "Reopen") =>
  action(label, "admin/ResetSessions", { ...target, keep_history: true }, { question: REOPEN });
const REOPEN = "The tombstone is cleared and the history is kept. The abandoned turn does not run again.";

/** @param {SessionInfo} info */
export const stop = ({ session, unsettled_turns }) =>
  unsettled_turns > 0 &&
  action(
    "Stop",
    "chat/SendMessage",
    { session, text: "/stop" },
    { question: `This ends what ${session} is doing, for good.` },
  );

/** @param {URLSearchParams} query */
export async function sessions(query) {
  const state = query.get("state") ?? "";
  /** @type {Record<string, (row: SessionInfo) => Child | Child[]>} */
  const columns = {
    Session: sessionLink,
    State: (it) => [
      badge(it.state),
      it.unsettled_turns > 1 && h("small", "muted", `${it.unsettled_turns - 1} more queued`),
    ],
    "Last active": (it) => time(it.active_ms),
    Actions: (it) => [
      stop(it),
      word(it.state) === "tombstoned" && reopen({ session: it.session }),
      h("a", { className: "button", href: chatLink(it.session) }, "Chat"),
    ],
  };
  const filter = { state: `SESSION_STATE_${state.toUpperCase() || "UNSPECIFIED"}` };
  const none = state ? `No session is ${state}.` : "There are no sessions yet.";
  const all = state === "tombstoned" && reopen({ tombstoned: true }, "Reopen all");
  return [
    h("div", "spread", filters("sessions", state, SESSION_STATES), all),
    ...(await paged("ListSessions", query, filter, columns, none)),
  ];
}

/** @param {URLSearchParams} query */
export function approvals(query) {
  /** @type {Record<string, (row: ApprovalInfo) => Child | Child[]>} */
  const columns = {
    Call: ({ request }) => [h("strong", {}, request.tool), argumentList(request.arguments)],
    Session: sessionLink,
    Expires: ({ request }) => time(request.expires_ms),
    Actions: ({ request }) => approvalButtons(request),
  };
  return paged("ListApprovals", query, {}, columns, "Nothing waits for an approval.");
}

/** @param {URLSearchParams} query */
export function tasks(query) {
  const question = "This ends the task and all that it has started.";
  /** @type {Record<string, (row: TaskInfo) => Child | Child[]>} */
  const columns = {
    Task: (it) => withDetail(it.label, it.detail),
    Kind: (it) => word(it.kind),
    State: (it) => badge(it.state),
    Session: sessionLink,
    Started: (it) => time(it.created_ms),
    Actions: ({ task_id, ended_ms }) => !ended_ms && action("Cancel", "admin/CancelTask", { task_id }, { question }),
  };
  return paged("ListTasks", query, {}, columns, "No command, subagent or scheduled run in the last 7 days.");
}

/** @param {URLSearchParams} query */
export function schedules(query) {
  /** @type {(it: ScheduleInfo, verb: string, question?: string) => Child} */
  const change = ({ schedule_id }, verb, question) =>
    action(
      verb,
      "admin/ChangeSchedule",
      { schedule_id, change: `SCHEDULE_CHANGE_${verb.toUpperCase()}` },
      { question },
    );
  /** @type {Record<string, (row: ScheduleInfo) => Child | Child[]>} */
  const columns = {
    Message: (it) => withDetail(it.message, it.timing),
    State: (it) => badge(it.running ? "running" : it.paused ? "paused" : "active"),
    "Reports to": sessionLink,
    Next: (it) => time(it.next_ms),
    Actions: (it) => [
      change(it, "Run"),
      change(it, it.paused ? "Resume" : "Pause"),
      change(it, "Remove", "This schedule will not run again."),
    ],
  };
  return paged("ListSchedules", query, {}, columns, "Nothing is scheduled. Ask the agent, or see resurgo cron.");
}

/** @param {DeliveryInfo} delivery */
export function deliveryButtons({ delivery_id, state }) {
  if (!["dead", "unknown"].includes(word(state))) return [];
  const doubt = word(state) === "unknown" ? "It may have been sent already, and would then arrive twice." : undefined;
  return [
    action("Retry", "admin/RetryDelivery", { delivery_id }, { question: doubt }),
    action("Drop", "admin/DropDelivery", { delivery_id }, { question: "This message will never be sent." }),
  ];
}

/** @param {URLSearchParams} query */
export async function deliveries(query) {
  const state = query.get("state") ?? "";
  /** @type {Record<string, (row: DeliveryInfo) => Child | Child[]>} */
  const columns = {
    Message: (it) => withDetail(it.text, it.detail),
    State: (it) => [badge(it.state), it.tries > 0 && h("small", "muted", count(it.tries, "attempt"))],
    Session: sessionLink,
    Queued: (it) => time(it.created_ms),
    Actions: deliveryButtons,
  };
  const none = state ? "There are no dead letters." : "Nothing waits to be sent.";
  return [
    filters("deliveries", state, { "": "All", dead: "Dead letters" }),
    ...(await paged("ListDeliveries", query, { dead_letters: state === "dead" }, columns, none)),
  ];
}
