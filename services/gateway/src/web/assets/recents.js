// The chats that were written in from this browser. The chat token may not list sessions.

const RECENTS = "resurgo.recents";
const MOST = 30;
const TITLE_LENGTH = 80;

/** @returns {{ session: string, title: string }[]} */
export const recents = () => JSON.parse(localStorage.getItem(RECENTS) ?? "[]");

/** @param {string} session */
export const titleOf = (session) => recents().find((it) => it.session === session)?.title;

/**
 * @param {string} session
 * @param {string} title Used only if it has none yet.
 */
export function remember(session, title) {
  store([{ session, title: titleOf(session) ?? title.slice(0, TITLE_LENGTH) }, ...without(session)]);
}

/** @param {string} session */
export const forget = (session) => store(without(session));

export const forgetAll = () => store([]);

/** @param {string} session */
const without = (session) => recents().filter((it) => it.session !== session);

/** @param {ReturnType<typeof recents>} list */
const store = (list) => localStorage.setItem(RECENTS, JSON.stringify(list.slice(0, MOST)));
