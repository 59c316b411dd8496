// A call that may have run, approvals, an image, a refused message, stopping, starting over, and an operator's reset.

import assert from "node:assert/strict";
import { cue, gone, inspect, page, play, press, pressAndConfirm, say, see, signIn, token, url } from "./stage.js";

await play(async () => {
  await signIn();
  assert.ok(!page.url().includes("token"));
  await say("write a note");
  await cue("replace the gateway once it has died");
  await see("send your request again");
  await page.reload();
  await see("send your request again");
  await page.locator(".call.warn[open] .badge", { hasText: "may have run" }).waitFor();
  await inspect("resend");

  await say("run it");
  await press("Deny");
  await see("It said An owner denied");
  await say("run it again");
  await see("needs approval");
  await page.reload();
  await press("Approve");
  await page.locator(".reply", { hasText: /It said.*ran/s }).waitFor();

  const buffer = await page.screenshot({ clip: { x: 0, y: 0, width: 40, height: 40 } });
  await page.locator("input[type=file]").setInputFiles({ name: "a.png", mimeType: "image/png", buffer });
  await page.locator(".previews img").waitFor();
  await inspect("image");
  await say("a picture");
  await page.locator(".turn .bubble img").waitFor();

  await say("x".repeat(2 ** 20 + 1));
  await see("over the limit of 1 MiB");
  await press("Discard");
  await say("slow");
  await page.locator(".turn", { hasText: "slow" }).getByText("Working").waitFor();
  await press("Stop");
  await see("This turn was stopped.");
  await pressAndConfirm("Start over");
  await see("Started a new conversation.");
  await gone("send your request again");

  const data = { session: new URLSearchParams(page.url().split("?")[1]).get("session") };
  for (const method of ["ResetSessions", "DeleteSession"]) {
    await say("an older message");
    await see(/echo:.*an older message/);
    await gone("Working");
    await page.request.post(`${url}/api/admin/${method}`, { data, headers: { authorization: `Bearer ${token}` } });
    await say(method);
    await see(new RegExp(`echo:.*${method}`));
    await gone("an older message");
    assert.deepEqual(await page.locator(".turn .bubble").allInnerTexts(), [method]);
  }

  await page.goto(`${url}/#token=planted`);
  await see("What shall we work on?");
  await press("Sign out");
  await see("Sign in to Resurgo");
});
