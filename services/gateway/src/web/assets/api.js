// Calls to the gateway, and the token that they show.

const TOKEN = "resurgo.token";
/** The gateway answers within 10 s, and a watch hears from it every 15 s. */
const PATIENCE_MS = 40_000;
/** A slow uplink, in bytes a millisecond. */
const SLOW_UPLOAD = 50;

export const token = {
  get: () => localStorage.getItem(TOKEN),
  set: (/** @type {string} */ value) => localStorage.setItem(TOKEN, value),
  forget: () => localStorage.removeItem(TOKEN),
};

/** The gateway's own answer that it will not do this. Any other failure may pass. */
export class Refusal extends Error {
  /** @param {{ code: string, message: string }} error */
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

/** @param {unknown} error */
export function explain(error) {
  if (!(error instanceof Error) || error instanceof TypeError || error instanceof DOMException) {
    return "The gateway cannot be reached.";
  }
  return error.message.charAt(0).toUpperCase() + error.message.slice(1);
}

/**
 * @param {string} path
 * @param {RequestInit} init
 */
async function request(path, init, bearer = token.get()) {
  const headers = { authorization: `Bearer ${bearer}`, "content-type": "application/json" };
  const response = await fetch(`api/${path}`, { ...init, headers });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  if (!error?.code || response.status >= 500) throw new Error(error?.message ?? `HTTP status ${response.status}`);
  if (response.status === 401 && bearer === token.get()) {
    token.forget();
    location.reload();
  }
  throw new Refusal(error);
}

/**
 * @param {string} bearer
 * @returns {Promise<{ admin: boolean }>}
 */
export async function identify(bearer) {
  return (await request("me", { signal: AbortSignal.timeout(PATIENCE_MS) }, bearer)).json();
}

/**
 * Calls a gRPC method, such as `admin/GetStatus`.
 * @param {string} method
 * @param {object} message
 */
export async function call(method, message = {}) {
  const body = JSON.stringify(message);
  const signal = AbortSignal.timeout(PATIENCE_MS + Math.ceil(body.length / SLOW_UPLOAD));
  return (await request(method, { method: "POST", body, signal })).json();
}

/**
 * A session's events, until the stream ends or falls silent.
 * @param {{ session: string, after: number }} message
 * @param {AbortSignal} leave
 * @returns {AsyncGenerator<Watched>}
 */
export async function* watch(message, leave) {
  const over = new AbortController();
  const deadline = () => setTimeout(() => over.abort(), PATIENCE_MS);
  let timer = deadline();
  try {
    const signal = AbortSignal.any([leave, over.signal]);
    const response = await request("chat/WatchSession", { method: "POST", body: JSON.stringify(message), signal });
    const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    for (let chunk; (chunk = (await reader?.read())?.value);) {
      clearTimeout(timer);
      timer = deadline();
      const lines = chunk.split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop() ?? "";
      for (const line of lines) {
        if (line.startsWith("data:")) yield JSON.parse(line.slice("data:".length));
      }
    }
  } finally {
    clearTimeout(timer);
    over.abort();
  }
}
