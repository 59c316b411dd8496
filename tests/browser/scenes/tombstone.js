// A session that is tombstoned and a breaker that has tripped, and the way out of each.

import { gone, inspect, openChat, page, play, press, pressAndConfirm, say, see, signIn } from "./stage.js";

await play(async () => {
  await signIn();
  await openChat("wedged");
  await see("Session closed");
  await say("anyone there?");
  await see(/Not sent:.*\/new/);
  await inspect("refused");

  await page.getByRole("link", { name: "See the timeline" }).last().click();
  await see("Attempt 2");
  await inspect("tombstone");

  await page.getByRole("link", { name: "Control" }).click();
  await press("Clear breaker");
  await gone("tripped");
  await page.getByRole("main").getByRole("link", { name: "Tombstoned" }).click();
  await pressAndConfirm("Reopen all");
  await see("No session is tombstoned.");

  await openChat("wedged");
  await press("Edit");
  await gone("Not sent");
  await press("Send");
  await see(/echo:.*anyone there/);
});
