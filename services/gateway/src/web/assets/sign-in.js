// Finding a token that the gateway accepts: in the link, in storage, or by asking.

import { explain, identify, Refusal, token } from "./api.js";
import { fill, h } from "./dom.js";
import { logo } from "./icons.js";
import { backOff } from "./timing.js";

const LINK = "#token=";

export const isSignInLink = () => location.hash.startsWith(LINK);

export async function signIn() {
  const linked = isSignInLink() ? new URLSearchParams(location.hash.slice(1)).get("token") : null;
  if (isSignInLink()) history.replaceState(null, "", location.pathname);
  // A wrong link, which any site can open, must not sign anyone out.
  for (const bearer of [linked, token.get()]) {
    const caller = bearer && (await acceptPatiently(bearer));
    if (caller) return caller;
  }
  return ask(linked ? "That link's token is not accepted here." : "");
}

/** @param {string} bearer */
async function accept(bearer) {
  // Anything else cannot even stand in a header.
  if (!/^[!-~]+$/.test(bearer)) return undefined;
  try {
    const caller = await identify(bearer);
    token.set(bearer);
    return caller;
  } catch (error) {
    if (error instanceof Refusal) return undefined;
    throw error;
  }
}

/** @param {string} bearer */
async function acceptPatiently(bearer) {
  for (let failures = 0; ; failures++) {
    try {
      return await accept(bearer);
    } catch {
      fill(document.body, h("p", { className: "splash", role: "status" }, "Waiting for the gateway…"));
      await backOff(failures);
    }
  }
}

/**
 * @param {string} complaint
 * @returns {Promise<{ admin: boolean }>}
 */
function ask(complaint) {
  const field = h("input", { id: "token", type: "password", required: true, autocomplete: "current-password" });
  const problem = h("p", { className: "problem", role: "alert" }, complaint);
  const form = h(
    "form",
    "sign-in",
    logo(48),
    h("h1", {}, "Sign in to Resurgo"),
    h("p", "muted", "Paste the token that ", h("code", {}, "resurgo token"), " prints."),
    h("label", { htmlFor: "token" }, "Token"),
    field,
    h("button", "button primary", "Sign in"),
    problem,
  );
  fill(document.body, h("main", "splash", form));
  field.focus();
  return new Promise((resolve) => {
    form.onsubmit = (event) => {
      event.preventDefault();
      accept(field.value.trim()).then(
        (caller) => (caller ? resolve(caller) : fill(problem, "That token is not accepted here.")),
        (error) => fill(problem, explain(error)),
      );
    };
  });
}
