// Unsent messages. Each is stored with its idempotency key before it is first sent, and dropped once
// its turn is known, so neither a reload nor a second tab can lose it or run it twice.

import { call, Refusal } from "../api.js";
import { backOff, refresh } from "../timing.js";

const STORE = "unsent";

/**
 * IndexedDB, because images outgrow `localStorage`.
 * @type {Promise<IDBDatabase>}
 */
const database = new Promise((resolve, reject) => {
  const opening = indexedDB.open("resurgo");
  opening.onupgradeneeded = () => opening.result.createObjectStore(STORE, { keyPath: "id", autoIncrement: true });
  opening.onsuccess = () => resolve(opening.result);
  opening.onerror = () => reject(opening.error);
});

/**
 * @template Result
 * @param {IDBTransactionMode} mode
 * @param {(store: IDBObjectStore) => IDBRequest<Result>} work
 * @returns {Promise<Result>}
 */
async function transact(mode, work) {
  const transaction = (await database).transaction(STORE, mode, { durability: "strict" });
  const request = work(transaction.objectStore(STORE));
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(transaction.error);
  });
}

/**
 * `crypto.randomUUID` is missing from pages that come over plain HTTP from another host.
 * @param {number} bytes
 */
export const randomHex = (bytes) =>
  Array.from(crypto.getRandomValues(new Uint8Array(bytes)), (byte) => byte.toString(16).padStart(2, "0")).join("");

/** Fires `change` when its content does. */
class Outbox extends EventTarget {
  #flushed = Promise.resolve();

  /** @returns {Promise<Unsent[]>} Oldest first. */
  list = () => transact("readonly", (store) => store.getAll());

  clear = () => this.#change((store) => store.clear());

  remove = (/** @type {Unsent} */ { id }) => this.#change((store) => store.delete(id));

  /**
   * Resolves once the message is stored in this browser.
   * @param {string} session
   * @param {string} text
   * @param {Picture[]} images
   */
  async add(session, text, images = []) {
    const request = { session, text, images, idempotency_key: randomHex(16) };
    await this.#change((store) => store.add({ request }));
    this.flush();
  }

  flush() {
    this.#flushed = this.#flushed.then(() => this.#sendAll()).catch(reportError);
  }

  async #sendAll() {
    for (let next, failures = 0; (next = (await this.list()).find((it) => !it.refusal));) {
      const message = next;
      try {
        await call("chat/SendMessage", message.request);
        await this.remove(message);
        failures = 0;
        refresh();
      } catch (error) {
        const isFinal = error instanceof Refusal && error.code !== "UNAUTHENTICATED";
        await (isFinal
          ? this.#change((store) => store.put({ ...message, refusal: error.message }))
          : backOff(failures++));
      }
    }
    // Another tab may have sent what this one still shows.
    this.dispatchEvent(new Event("change"));
  }

  /** @param {(store: IDBObjectStore) => IDBRequest} work */
  async #change(work) {
    await transact("readwrite", work);
    this.dispatchEvent(new Event("change"));
  }
}

export const outbox = new Outbox();
