// For the benchmark: prints how long each page takes from a reload to its first frame with content.
// Usage: node loads.js URL TOKEN SESSION

import { page, play, signIn, url } from "./stage.js";

const RELOADS = 5;
const TABS = ["overview", "sessions", "approvals", "tasks", "schedules", "deliveries"];
const query = new URLSearchParams({ session: process.argv[4] });
const PAGES = [`chat?${query}`, `session?${query}`, ...TABS.map((tab) => `control?tab=${tab}`)];

function watchForContent() {
  const content = location.hash.startsWith("#/chat") ? ".turn" : ".card";
  const drawn = new Promise((resolve) => {
    const afterFrame = () => requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
    const observer = new MutationObserver(() => {
      if (!document.querySelector(content)) return;
      observer.disconnect();
      afterFrame();
    });
    observer.observe(document, { childList: true, subtree: true });
  });
  Object.assign(window, { drawn });
}

await play(async () => {
  await page.addInitScript(watchForContent);
  await signIn();
  for (const name of PAGES) {
    await page.goto(`${url}/#/${name}`);
    /** @type {number[]} */
    const times = [];
    while (times.length < RELOADS) {
      await page.reload({ waitUntil: "commit" });
      times.push(await page.evaluate("drawn"));
    }
    const median = times.sort((a, b) => a - b)[RELOADS >> 1];
    console.log(`The page ${name}`.padEnd(64), median.toFixed(0).padStart(8), "ms");
  }
});
