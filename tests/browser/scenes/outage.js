// A kill in the middle of a stream, and a message that is written while the gateway is down.

import assert from "node:assert/strict";
import { cue, gone, inspect, openChat, page, play, press, say, see, token, url } from "./stage.js";

await play(async () => {
  await page.goto(url);
  await page.getByLabel("Token").fill("wrong");
  await press("Sign in");
  await see("not accepted");
  await page.getByLabel("Token").fill(token);
  await press("Sign in");
  await see("What shall we work on?");
  assert.equal(await page.getByRole("link", { name: "Control" }).count(), 0);

  const watching = page.waitForResponse((it) => !!it.request().postData()?.includes('"outage","after"'));
  await openChat("outage");
  await watching;
  await say("a story");
  await see("Once upon a time,");
  await cue("kill the gateway");
  await see("Reconnecting");
  await cue("start the gateway");
  await see("Interrupted by a restart");
  await cue("release the model");
  await gone("Working");
  await page.locator(".reply").waitFor();
  assert.deepEqual(await page.locator(".prose").allInnerTexts(), ["Once upon a time, the end."]);

  await cue("kill the gateway");
  await say("written meanwhile");
  await see("Waiting to be sent");
  await inspect("outage");
  await Promise.all([page.waitForEvent("framenavigated"), assert.rejects(page.reload())]);
  await cue("start a gateway that dies before it acknowledges");
  await page.goto(`${url}/#/chat?session=outage`, { waitUntil: "commit" });
  await cue("replace it");
  await see(/echo:.*written meanwhile/);
  await gone("Waiting to be sent");
  assert.deepEqual(await page.locator(".bubble").allInnerTexts(), ["a story", "written meanwhile"]);
});
