// The fields of the messages in proto/resurgo/v1 that the pages read. Enums come as their names.

type Child = Node | string | false | null | undefined;
type Tone = "plain" | "good" | "busy" | "warn" | "bad";

interface Picture {
  media_type: string;
  data: string;
}

interface ToolCall {
  id: string;
  name: string;
  arguments: string;
}

interface ToolResult {
  call_id: string;
  outcome: string;
  output: string;
}

interface ApprovalRequest {
  approval_id: string;
  call_id: string;
  tool: string;
  arguments: string;
  expires_ms: number;
}

interface Entry {
  number: number;
  turn_id: string;
  time_ms: number;
  /** What the agent or Resurgo says, rendered and made safe by the gateway. */
  html: string;
  input?: { text: string; images: Picture[]; kind: string; sender: string };
  response?: { calls: ToolCall[] };
  intent?: { call_id: string };
  result?: ToolResult;
  note?: object;
  notice?: { kind: string };
  approval_request?: ApprovalRequest;
  approval_decision?: { call_id: string; approved: boolean };
  summary?: object;
}

interface TurnReport {
  turn_id: string;
  status: string;
}

interface EntryPage {
  entries: Entry[];
  more: boolean;
  last_number: number;
  unsettled: TurnReport[];
}

interface Watched {
  turn_id: string;
  entry?: Entry;
  /** The response so far, rendered. */
  draft?: string;
  discard?: object;
  turn?: TurnReport;
}

interface Unsent {
  /** Rises, so it gives the order of sending. */
  id: number;
  request: { session: string; text: string; images: Picture[]; idempotency_key: string };
  /** Why the gateway will not take it. */
  refusal?: string;
}

interface GatewayStatus {
  name: string;
  state: string;
  version: string;
  running_turns: number;
  started_ms: number;
  last_seen_ms: number;
  unclean_boots: number;
  breaker_tripped: boolean;
}

interface Status {
  version: string;
  database: string;
  problem: string;
  gateways: GatewayStatus[];
  channels: { account: string; gateway: string; problem: string; pending_deliveries: number }[];
  counts?: Record<string, number>;
}

interface SessionInfo {
  session: string;
  state: string;
  unsettled_turns: number;
  active_ms: number;
}

interface TurnInfo {
  turn_id: string;
  status: string;
  source: string;
  admitted_ms: number;
  settled_ms: number;
  usage?: { input_tokens: number; output_tokens: number };
}

interface RecoveryEvent {
  turn_id: string;
  time_ms: number;
  interrupted_ms: number;
  state: string;
  action: string;
  status: string;
  reason: string;
  attempt: number;
  gateway: string;
}

interface DeliveryInfo {
  delivery_id: string;
  state: string;
  session: string;
  turn_id: string;
  route?: { account: string };
  text: string;
  tries: number;
  detail: string;
  created_ms: number;
}

interface Delivered {
  turn_id: string;
  account: string;
  time_ms: number;
  tries: number;
}

interface SessionReport {
  session: SessionInfo;
  turns: TurnInfo[];
  events: RecoveryEvent[];
  deliveries: DeliveryInfo[];
  delivered: Delivered[];
  advice: string;
}

interface ApprovalInfo {
  session: string;
  request: ApprovalRequest;
}

interface TaskInfo {
  task_id: string;
  kind: string;
  state: string;
  session: string;
  label: string;
  detail: string;
  created_ms: number;
  ended_ms: number;
}

interface ScheduleInfo {
  schedule_id: string;
  session: string;
  message: string;
  timing: string;
  next_ms: number;
  paused: boolean;
  running: boolean;
}

/** What a page is given. It stops all that it started once `signal` aborts. */
interface Visit {
  admin: boolean;
  query: URLSearchParams;
  signal: AbortSignal;
}
