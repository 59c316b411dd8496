// The addresses of the pages. A session key is a parameter, so it may hold any character.

/** @param {string} session */
export const chatLink = (session) => `#/chat?${new URLSearchParams({ session })}`;

/** @param {string} session */
export const timelineLink = (session) => `#/session?${new URLSearchParams({ session })}`;

/**
 * @param {string} tab
 * @param {Record<string, string>} more
 */
export const controlLink = (tab, more = {}) => `#/control?${new URLSearchParams({ tab, ...more })}`;
