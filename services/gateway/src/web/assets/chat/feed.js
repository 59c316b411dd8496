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
        transcript.take(event);
        if (event.entry?.notice?.kind === "NOTICE_KIND_ANSWER") await dropArchived(transcript);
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
 * A command may have started a new conversation.
 * @param {Transcript} transcript
 */
async function dropArchived(transcript) {
  /** @type {EntryPage} */
  const { entries } = await call("chat/ListEntries", { session: transcript.session, page_size: 1 });
  transcript.startAt(entries[0]?.number ?? Infinity);
}
