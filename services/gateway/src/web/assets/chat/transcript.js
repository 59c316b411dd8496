// The part of a session that is on the page: its entries, grouped by turn, in the order turns run.

import { call, explain } from "../api.js";
import { fill, h } from "../dom.js";
import { button, toast } from "../widgets.js";
import { TurnView } from "./turn.js";

const PAGE = 60;

/** Fires `change` when it gains an entry or a turn's status changes. */
export class Transcript extends EventTarget {
  element = h("div", { className: "turns", role: "log", ariaLabel: "Conversation" });
  /** @type {Entry[]} */
  #entries = [];
  /** @type {Map<string, TurnView>} */
  #turns = new Map();
  #earlier = button("Show earlier messages", () => this.#readEarlier(), "earlier");
  #admin;

  /**
   * @param {string} session
   * @param {boolean} admin
   */
  constructor(session, admin) {
    super();
    this.session = session;
    this.lastNumber = 0;
    this.#admin = admin;
  }

  get isEmpty() {
    return this.#entries.length === 0;
  }

  get isBusy() {
    return [...this.#turns.values()].some((turn) => turn.isUnsettled);
  }

  /**
   * The newest page of entries, or the one `before` an entry.
   * @returns {Promise<EntryPage>}
   */
  read(before = 0) {
    return call("chat/ListEntries", { session: this.session, before, newest: true, page_size: PAGE });
  }

  /**
   * Takes in the newest page. It starts afresh unless that page continues what is shown.
   * @param {EntryPage} page
   */
  catchUp({ entries, more, last_number, unsettled }) {
    const last = this.#entries.at(-1);
    if (entries.some((entry) => entry.number === last?.number && entry.turn_id === last.turn_id)) {
      for (const entry of entries) if (entry.number > this.lastNumber) this.#append(entry);
      if (!more) this.startAt(entries[0].number);
    } else {
      this.#show(entries, more);
    }
    this.lastNumber = last_number;
    for (const turn of this.#turns.values()) turn.rejoin("");
    for (const { turn_id, status } of unsettled) this.#turn(turn_id).rejoin(status);
    this.dispatchEvent(new Event("change"));
  }

  /**
   * A session that is deleted and made again numbers its entries from the start.
   * @param {Watched} event
   */
  isContinuedBy({ turn_id, entry, turn }) {
    return entry ? entry.number > this.lastNumber : !turn || this.#turns.has(turn_id);
  }

  /** @param {Watched} event */
  take({ turn_id, entry, draft, discard, turn }) {
    if (draft !== undefined || discard) this.#turn(turn_id).showDraft(draft ?? "");
    if (entry) this.#append(entry);
    if (turn) this.#turn(turn_id).showStatus(turn.status);
    if (entry || turn) this.dispatchEvent(new Event("change"));
  }

  /**
   * Drops the entries before `number`, which have been archived.
   * @param {number} number
   */
  startAt(number) {
    if (number <= this.#entries[0]?.number) return;
    const kept = this.#entries.filter((entry) => entry.number >= number);
    this.#show(kept, false);
  }

  async #readEarlier() {
    const first = this.#entries[0];
    try {
      const { entries, more } = await this.read(first.number);
      if (this.#entries[0] === first) this.#show([...entries, ...this.#entries], more);
    } catch (error) {
      toast(explain(error));
    }
  }

  /**
   * @param {Entry[]} entries
   * @param {boolean} more Whether earlier ones exist.
   */
  #show(entries, more) {
    const { lastNumber } = this;
    const before = this.#turns;
    this.#entries = [];
    this.#turns = new Map();
    fill(this.element, more && this.#earlier);
    for (const entry of entries) this.#append(entry);
    for (const [id, turn] of before) if (turn.isUnsettled) this.#turn(id).showStatus(turn.status);
    this.lastNumber = Math.max(lastNumber, this.lastNumber);
  }

  /** @param {Entry} entry */
  #append(entry) {
    this.#entries.push(entry);
    this.lastNumber = entry.number;
    this.#turn(entry.turn_id).append(entry);
  }

  /** @param {string} id */
  #turn(id) {
    const known = this.#turns.get(id);
    if (known) return known;
    const turn = new TurnView(this.session, this.#admin);
    const [following] = [...this.#turns.keys()].filter((other) => other > id).sort();
    this.element.insertBefore(turn.element, this.#turns.get(following)?.element ?? null);
    this.#turns.set(id, turn);
    return turn;
  }
}
