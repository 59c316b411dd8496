// Waiting and repeating.

/** @param {number} ms */
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * Waits longer after each failure, and never quite as long as another page does.
 * @param {number} failures
 */
export const backOff = (failures) => sleep(Math.min(250 * 2 ** failures, 3000) * (0.5 + Math.random() / 2));

export async function whenVisible() {
  while (document.hidden) await next(document, "visibilitychange");
}

/**
 * @param {EventTarget} target
 * @param {string} type
 * @param {AbortSignal} [signal]
 */
function next(target, type, signal) {
  return new Promise((resolve) => target.addEventListener(type, resolve, { once: true, signal }));
}

const changes = new EventTarget();

/** Makes every poll run now, because this page has changed something. */
export const refresh = () => changes.dispatchEvent(new Event("change"));

/**
 * Runs `step` now, and then every `ms` while the page is in view.
 * @param {() => Promise<unknown>} step
 * @param {number} ms
 * @param {AbortSignal} [signal]
 */
export async function poll(step, ms, signal) {
  while (!signal?.aborted) {
    const round = new AbortController();
    const changed = next(changes, "change", round.signal);
    await step();
    await Promise.race([sleep(ms), changed]);
    round.abort();
    await whenVisible();
  }
}
