// Keeps a transcript in step with its session, through any number of restarts.

import { call, Refusal, watch } from "../api.js";
import { backOff, whenVisible } from "../timing.js";

/** @import { Transcript } from "./transcript.js" */

/**
 * @param {Transcript} transcript
 * @param {(trouble?: unknown) => void} report Called with nothing on each connect.
 * @param {AbortSignal} leave
 */
export async function follow(transcript, report, leave) {
  for (let failures = 0; !leave.aborted; failures++) {
    // A browser opens only six connections to a host, so a tab that is out of view gives its own up.
    const paused = new AbortController();
    const signal = AbortSignal.any([leave, paused.signal]);
    document.addEventListener("visibilitychange", () => paused.abort(), { signal });
    let trouble;
    try {
      transcript.catchUp(await transcript.read());
      report();
      for await (const event of watch({ session: transcript.session, after: transcript.lastNumber }, signal)) {
        failures = 0;
        await take(transcript, event);
      }
    } catch (error) {
      trouble = error;
    }
    if (!signal.aborted) {
      paused.abort();
      report(trouble ?? new Error("the stream ended"));
      if (trouble instanceof Refusal) return;
      await backOff(failures);
    }
    await whenVisible();
  }
}

/**
 * No event says that a session was reset or deleted, so this looks for the signs.
 * @param {Transcript} transcript
 * @param {Watched} event
 */
async function take(transcript, event) {
  if (!transcript.isContinuedBy(event)) return transcript.catchUp(await transcript.read());
  transcript.take(event);
  const { entry } = event;
  if (entry?.notice?.kind === "NOTICE_KIND_ANSWER") {
    // The command may have been `/new`.
    transcript.startAt((await oneEntry(transcript, {}))?.number ?? Infinity);
  } else if (entry?.input && !(await oneEntry(transcript, { before: entry.number, newest: true }))) {
    transcript.startAt(entry.number);
  }
}

/**
 * @param {Transcript} transcript
 * @param {object} range
 * @returns {Promise<Entry | undefined>}
 */
async function oneEntry({ session }, range) {
  return (await call("chat/ListEntries", { session, ...range, page_size: 1 })).entries[0];
}
