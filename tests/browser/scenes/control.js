// Visits every page, wide and narrow, and then uses the control page's actions.

import assert from "node:assert/strict";
import { gone, inspect, openChat, page, play, press, pressAndConfirm, see, signIn, SIZES, url } from "./stage.js";

/** Each page's address, and some text that shows it has loaded. */
const PAGES = {
  welcome: ["#/", "What shall we work on?"],
  chat: ["#/chat?session=release-2.4", "Run this?"],
  timeline: ["#/session?session=release-2.4", "Resumed on gateway a"],
  letter: ["#/session?session=telegram:71", "Delivery to telegram"],
  overview: ["#/control?tab=overview", "1 recent death"],
  sessions: ["#/control?tab=sessions", "Older"],
  approvals: ["#/control?tab=approvals", "git log"],
  tasks: ["#/control?tab=tasks", "Copy the archive"],
  schedules: ["#/control?tab=schedules", "last night's backup"],
  deliveries: ["#/control?tab=deliveries", "It is under way."],
};

/** @param {keyof typeof PAGES} name */
async function visit(name) {
  const [address, text] = PAGES[name];
  await page.goto(`${url}/${address}`);
  await see(text);
}

await play(async () => {
  await page.goto(url);
  await see("Sign in to Resurgo");
  await inspect("sign-in");
  await signIn();
  for (const name of /** @type {(keyof typeof PAGES)[]} */ (Object.keys(PAGES))) {
    await visit(name);
    await inspect(name);
  }

  await page.setViewportSize(SIZES.narrow);
  await press("Menu");
  await page.getByRole("link", { name: "Control" }).click();
  await page.getByRole("navigation", { name: "Main" }).waitFor({ state: "hidden" });
  await page.setViewportSize(SIZES.wide);

  await openChat("long");
  await press("Show earlier messages");
  await gone("Show earlier messages");
  assert.equal(await page.locator(".bubble").count(), 60);

  await visit("sessions");
  assert.equal(await page.locator("tbody tr").count(), 50);
  await page.getByRole("link", { name: "Older" }).click();
  await see("Newest");
  await page.goto(`${url}/#/session?session=ticket-1`);
  await pressAndConfirm("Delete");
  await see("Older");

  await visit("approvals");
  await press("Deny");
  await see("Nothing waits for an approval.");
  await visit("tasks");
  await pressAndConfirm("Cancel");
  await see("cancelled");
  await visit("schedules");
  await press("Pause");
  await see("paused");
  await pressAndConfirm("Remove");
  await see("Nothing is scheduled.");
  await visit("deliveries");
  await press("Retry");
  await see("Nothing waits to be sent.");
});
