// The installation at a glance: its work, its gateways and its channels' leases.

import { call } from "../api.js";
import { h } from "../dom.js";
import { count, time, word } from "../format.js";
import { controlLink } from "../links.js";
import { action, badge } from "../widgets.js";
import { section, table, withDetail } from "./parts.js";

const sessionsIn = (/** @type {string} */ state) => controlLink("sessions", { state });

/** @type {[label: string, field: string, tone: Tone, href: string][]} */
const TILES = [
  ["Running", "running_turns", "busy", sessionsIn("running")],
  ["Queued", "queued_turns", "busy", sessionsIn("queued")],
  ["Waiting", "waiting_turns", "warn", sessionsIn("waiting")],
  ["Interrupted", "interrupted_turns", "warn", sessionsIn("interrupted")],
  ["Tombstoned", "tombstoned_sessions", "bad", sessionsIn("tombstoned")],
  ["Approvals", "pending_approvals", "warn", controlLink("approvals")],
  ["Live tasks", "live_tasks", "busy", controlLink("tasks")],
  ["Schedules", "schedules", "busy", controlLink("schedules")],
  ["In the outbox", "pending_deliveries", "busy", controlLink("deliveries")],
  ["Dead letters", "dead_letters", "bad", controlLink("deliveries", { state: "dead" })],
];

export async function overview() {
  /** @type {Status} */
  const { version, database, problem, gateways, channels, counts = {} } = await call("admin/GetStatus");
  const tiles = TILES.map(([label, field, tone, href]) => {
    const amount = counts[field] ?? 0;
    const className = `card tile ${amount ? tone : "plain"}`;
    return h("a", { className, href }, h("span", {}, label), h("strong", {}, amount.toLocaleString()));
  });
  return [
    problem && h("p", "notice bad", `The coordinator cannot take work: ${problem}`),
    h("div", "tiles", ...tiles),
    section("Gateways", gatewayTable(gateways)),
    section("Channels", channelTable(channels)),
    h("p", "muted", `The coordinator runs version ${version}, on ${database === "sqlite" ? "SQLite" : "PostgreSQL"}.`),
  ];
}

/** @param {GatewayStatus[]} gateways */
function gatewayTable(gateways) {
  const isConnected = (/** @type {GatewayStatus} */ it) => word(it.state) === "connected";
  const restart = (/** @type {string} */ gateway) =>
    action(
      "Restart",
      "admin/RestartGateway",
      { gateway },
      { question: `${gateway} finishes its turns, and then restarts.` },
    );
  return table(
    gateways,
    {
      Gateway: (it) => withDetail(it.name, it.version && `version ${it.version}`),
      Lease: (it) => [badge(it.state), !isConnected(it) && h("small", "muted", `last heard ${time(it.last_seen_ms)}`)],
      Turns: (it) => String(it.running_turns),
      Started: (it) => time(it.started_ms),
      Breaker: (it) => [
        badge(it.breaker_tripped ? "tripped" : "clear"),
        it.unclean_boots > 0 && h("small", "muted", count(it.unclean_boots, "recent death")),
      ],
      Actions: (it) => [
        it.breaker_tripped && action("Clear breaker", "admin/ClearBreaker", { gateway: it.name }),
        isConnected(it) && restart(it.name),
      ],
    },
    "No gateway has connected.",
  );
}

/** @param {Status["channels"]} channels */
function channelTable(channels) {
  return table(
    channels,
    {
      Account: (it) => it.account,
      State: (it) => (it.problem ? [badge("trouble", "bad"), h("small", "muted", it.problem)] : badge("healthy")),
      "Leased to": (it) => it.gateway || "–",
      Unsent: (it) => String(it.pending_deliveries),
    },
    "No chat platform is configured.",
  );
}
