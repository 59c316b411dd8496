// What every scene has: a page in Chromium, and cues to the test that runs the gateway.
// Usage of a scene: node SCENE.js URL TOKEN

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

export const [url, token] = process.argv.slice(2);
const { hostname, port } = new URL(url);

const onPath = (process.env.PATH ?? "").split(delimiter).map((folder) => join(folder, "chromium"));
const executablePath = onPath.find(existsSync) ?? assert.fail("chromium is not on PATH");
const browser = await chromium.launch({
  executablePath,
  args: [`--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE ${hostname}`, `--explicitly-allowed-ports=${port}`],
});
export const page = await browser.newPage();
page.setDefaultTimeout(60_000);

/** @type {string[]} */
const faults = [];
page.on("pageerror", (error) => faults.push(String(error.stack)));
page.on("console", (message) => message.text().includes("Content Security Policy") && faults.push(message.text()));
page.on("dialog", (dialog) => faults.push(`a script ran: ${dialog.message()}`) && dialog.dismiss());
page.on("request", (request) => {
  const isExpected = /^(\/(#|$|api\/|assets\/)|data:)/.test(request.url().replace(url, ""));
  if (!isExpected) faults.push(`fetched ${request.url()}`);
});

const input = createInterface(process.stdin).on("close", () => browser.close());

/** @param {string} what */
export function cue(what) {
  console.log(what);
  return new Promise((resolve) => input.once("line", resolve));
}

/** @param {() => Promise<void>} scene */
export async function play(scene) {
  try {
    await scene();
    assert.deepEqual(faults, []);
  } catch (error) {
    console.error(error, faults, await page.innerText("body"));
    process.exitCode = 1;
  } finally {
    input.close();
  }
}

/** Follows the link that `resurgo up` prints. */
export async function signIn() {
  await page.goto(`${url}/#token=${token}`);
  await see("What shall we work on?");
}

/** @param {string} session */
export async function openChat(session) {
  await page.goto(`${url}/#/chat?${new URLSearchParams({ session })}`);
  await page.getByRole("heading", { name: session }).waitFor();
}

/** @param {string | RegExp} text */
export const see = (text) => page.getByText(text).filter({ visible: true }).first().waitFor();

/** @param {string | RegExp} text */
export const gone = (text) => page.getByText(text).first().waitFor({ state: "detached" });

/** @param {string} name */
export const press = (name) => page.getByRole("button", { name, exact: true }).click();

/**
 * Presses a button that asks before it acts.
 * @param {string} name
 */
export async function pressAndConfirm(name) {
  await press(name);
  await page.getByRole("dialog").getByRole("button", { name, exact: true }).click();
}

/** @param {string} text */
export async function say(text) {
  await page.getByRole("textbox", { name: "Message" }).fill(text);
  await page.keyboard.press("Enter");
}

export const SIZES = { narrow: { width: 380, height: 760 }, wide: { width: 1180, height: 740 } };

/**
 * Checks that the page fits each size. With RESURGO_SCREENSHOTS set to a folder, saves it there, light and dark.
 * @param {string} name
 */
export async function inspect(name) {
  for (const [size, viewport] of Object.entries(SIZES)) {
    await page.setViewportSize(viewport);
    const overflows = (/** @type {Element[]} */ boxes) => boxes.some((box) => box.scrollWidth > box.clientWidth);
    assert.ok(!(await page.locator("html, .sheet, .scroller, .dock").evaluateAll(overflows)), `${name} is too wide`);
    const folder = process.env.RESURGO_SCREENSHOTS;
    for (const colorScheme of /** @type {("dark" | "light")[]} */ (folder ? ["dark", "light"] : [])) {
      await page.emulateMedia({ colorScheme });
      await page.screenshot({ animations: "disabled", path: `${folder}/${name}-${size}-${colorScheme}.png` });
    }
  }
}
