// The stage fails any scene in which a script runs or something unexpected is fetched.

import assert from "node:assert/strict";
import { page, play, see, signIn } from "./stage.js";

await play(async () => {
  await signIn();
  await page.getByRole("link", { name: "<b>a/b?c#d" }).click();
  await see("Done:");
  for (const place of [".bubble", ".arguments", ".output", ".reply"]) {
    assert.match((await page.locator(place).allTextContents()).join(), /<script>alert\(2\)<\/script>/);
  }
  assert.equal(await page.locator(".turn :is(img, script, b)").count(), 0);
  assert.equal(await page.locator(".reply strong").innerText(), "bold");
  assert.equal(await page.locator(".turn a").getAttribute("href"), "https://elsewhere.example/beacon.png");

  await page.getByRole("link", { name: "Timeline" }).click();
  await see("The session is idle");
  assert.equal(await page.locator("h1").innerText(), "<b>a/b?c#d");
});
