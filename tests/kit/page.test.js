// The status page in Chromium, on the demo. With SCREENSHOTS=DIRECTORY it also saves pictures.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { chromium } from "playwright-core";
import { ANY_PORT, LOCKDOG, PAGE_URL, REDIS_URL, scratchDirectory, start } from "./support.js";

const PATIENCE_MS = 90_000;
let browser, demo, demoUrl, redisUrl;

before(async () => {
  const executablePath = process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  browser = await chromium.launch({ executablePath });
  demo = await start(LOCKDOG, ["demo", ANY_PORT], [PAGE_URL, REDIS_URL]);
  [demoUrl, redisUrl] = demo.captures;
});
after(() => Promise.all([browser?.close(), demo?.stop()]));

/** Opens `url`. When the test ends, the page must have thrown nothing and asked no other host. */
async function open(t, url, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1440, height: 900 }, ...options });
  page.setDefaultTimeout(PATIENCE_MS);
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (line) => line.type() === "error" && !line.text().startsWith("Failed to load") && faults.push(line.text()));
  page.on("request", (request) => new URL(request.url()).origin !== new URL(url).origin && faults.push(request.url()));
  t.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(url);
  return page;
}

/** Runs a Lua script on one database of the demo's Redis, and starts an agent on that database. */
async function agentAfter(t, database, script) {
  const socket = connect(Number(new URL(redisUrl).port), "127.0.0.1");
  const words = ["EVAL", `redis.call('SELECT', ${database}) ${script} return 1`, "0"];
  socket.write(`*3\r\n${words.map((word) => `$${Buffer.byteLength(word)}\r\n${word}\r\n`).join("")}`);
  assert.equal(String(await once(socket, "data")), ":1\r\n");
  socket.destroy();
  const agent = await start(LOCKDOG, ["agent", ANY_PORT, `--redis=${redisUrl}/${database}`, "--match=lock:*"], [PAGE_URL]);
  t.after(agent.stop);
  return { url: agent.captures[0], stop: agent.stop };
}

const shows = (page, selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
const save = (page, name) => process.env.SCREENSHOTS && page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}.png`) });
const fitsWidth = (page) => page.evaluate(() => document.documentElement.scrollWidth <= innerWidth);

test("a stall comes first, with its reason, holder, chart and incident, in light and dark", async (t) => {
  const page = await open(t, demoUrl, { colorScheme: "light" });
  // A stall lasts seconds. If the pause comes too late for one, the demo brings another.
  const stalled = page.locator("body:has(#incidents .ongoing) #detail.stalled h2", { hasText: "lock:invoice:1001" });
  for (;;) {
    await stalled.waitFor();
    await page.click("#pause");
    if (await stalled.isVisible()) break;
    await page.click("#pause");
  }
  await shows(page, "#verdict", /locks? (is|are) stalled/);
  await shows(page, "#rows tr:first-child", "lock:invoice:1001");
  await shows(page, "#detail dl", "billing");
  await shows(page, "#incidents", "billing");
  assert.match(await page.textContent("#detail .reason"), /renew/i);
  assert.ok((await page.locator(".chart .renewal").count()) >= 2);
  for (const line of [".ttl-line", ".idle-line"]) assert.match(await page.getAttribute(line, "d"), /^M[\d. -]+(L[\d. -]+){5,}$/);

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await save(page, "light");
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
  await save(page, "dark");
  await page.click("#theme");
  assert.equal(await background(), light);
  await page.setViewportSize({ width: 390, height: 1400 });
  assert.ok(await fitsWidth(page));
  await save(page, "phone");
});

test("a chosen lock stays chosen, also in a shared link, and its chart moves", async (t) => {
  const page = await open(t, `${demoUrl}/#search=import`);
  await page.locator("#rows .key", { hasText: "lock:import:7" }).press("Enter");
  await page.fill("#search", "");
  await shows(page, "#rows", "lock:invoice:1001");
  const shared = await open(t, page.url());
  await shows(shared, "#detail h2", "lock:import:7");
  const drawn = await shared.getAttribute(".ttl-line", "d");
  await shared.locator(`.ttl-line:not([d="${drawn}"])`).waitFor({ state: "attached" });
});

test("a target that is down never looks healthy, and targets filter the list", async (t) => {
  const directory = scratchDirectory(t);
  const config = join(directory, "lockdog.toml");
  const targets = { shop: redisUrl, empty: `${redisUrl}/3`, billing: `unix://${directory}/absent.sock` };
  writeFileSync(config, Object.entries(targets).map(([name, url]) => `[[target]]\nname = "${name}"\nredis = "${url}"\n`).join(""));
  const agent = await start(LOCKDOG, ["agent", ANY_PORT, "--config", config], [PAGE_URL]);
  t.after(agent.stop);
  const page = await open(t, agent.captures[0]);
  await shows(page, "#rows", "shop");
  await shows(page, "#verdict", "Cannot see billing");
  await shows(page, "#pager", "some may be missing");
  await save(page, "targets");
  await page.locator("#targets").getByRole("button", { name: /^empty/ }).click();
  await shows(page, "#rows", /^No lock/);
});

test("hostile keys and holders stay text", async (t) => {
  const markup = "lock:<img src=x onerror=alert(1)>\"'&amp;";
  const agent = await agentAfter(t, 1, String.raw`
    for _, key in ipairs({[[${markup}]], 'lock:a\nb\27[2J', 'lock:订单', 'lock:\255', 'lock:\226\128\174gnp', 'lock:' .. string.rep('long', 200)}) do
      redis.call('SET', key, 'ADDED:2026-01-01T00:00:00Z@<b>host</b>:0b0e7c52-7a39-4a8e-9d0c-0123456789ab', 'EX', 600)
    end`);
  const page = await open(t, agent.url);
  await shows(page, "#pager", "of 6");
  for (const key of [markup, "lock:a\\nb\\u{1b}[2J", "lock:订单", "lock:\\xff", "lock:\\u{202e}gnp", `lock:${"long".repeat(200)}`]) {
    await page.locator("#rows").getByText(key, { exact: true }).click();
    await page.locator("#detail").getByRole("heading", { name: key, exact: true }).waitFor();
    assert.ok(await fitsWidth(page), key);
  }
  assert.equal(await page.locator("main :is(img, b)").count(), 0);
  await save(page, "hostile");

  await agent.stop();
  await shows(page, "#verdict", "The agent does not answer");
});

test("among 100,000 locks it draws one page of rows, and searches and filters all", async (t) => {
  const agent = await agentAfter(t, 2, `
    for n = 1, 99999 do redis.call('SET', 'lock:order:' .. n, 'token', 'EX', 3600) end
    redis.call('SET', 'lock:zombie', 'token')`);
  const page = await open(t, agent.url);
  await shows(page, "#pager", "1–50 of 100,000");
  assert.equal(await page.locator("#rows tr").count(), 50);
  await shows(page, "#rows tr:first-child", "lock:zombie");
  await save(page, "many");

  await page.getByRole("button", { name: "Next" }).click();
  await shows(page, "#pager", "51–100 of 100,000");
  await page.getByRole("button", { name: /^Unrenewed/ }).click();
  await shows(page, "#pager", "1–50 of 99,999");
  await page.keyboard.press("/");
  await page.keyboard.type("order:54321");
  await shows(page, "#pager", "1–1 of 1");
  await shows(page, "#verdict", "1 lock is without a TTL");
});
