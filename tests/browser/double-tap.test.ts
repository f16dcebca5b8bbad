// A second tap, made before the first one's answer has come, shows the page that one tap would.

import assert from "node:assert/strict";
import { test } from "node:test";
import type { Page } from "playwright-core";
import { Application, connect2 } from "./agents.js";
import { Gateway } from "./gateway.js";
import { launch, PASSWORD, PHONE, totp } from "./people.js";

/** Clicks once, and sends a copy of the form ahead of the browser's request. The resulting page must have no alert. */
async function submitTwice(page: Page, name: string): Promise<void> {
  const button = page.getByRole("button", { name });
  const form = page.url();
  const isForm = (url: URL) => url.href === form;
  let status = 0;
  await page.route(
    isForm,
    async (route) => {
      const request = route.request();
      const [headers, body] = [await request.allHeaders(), request.postData()];
      status = (await fetch(request.url(), { method: request.method(), headers, body, redirect: "manual" })).status;
      await route.continue();
    },
    { times: 1 },
  );
  await Promise.all([page.waitForEvent("load"), button.click()]);
  assert.equal(status, 303, "the first tap was refused");
  assert.equal(await page.getByRole("alert").count(), 0);
}

test("a double tap enrols, sets up an authenticator, signs in and connects a client", async (t) => {
  const [gateway, open] = await Promise.all([Gateway.start(t), launch(t)]);
  const first = await open(PHONE);
  await first.goto((await gateway.json("users", "add", "ann")).link);
  await first.getByLabel("Password", { exact: true }).fill(PASSWORD);
  await first.getByLabel("Password again").fill(PASSWORD);
  await submitTwice(first, "Continue");
  await first.getByRole("heading", { name: "Overview" }).waitFor();

  await first.goto(`${gateway.origin}/console/account`);
  const seed = await first.locator("#seed").innerText();
  await first.getByLabel("The code that the app then shows").fill(totp(seed));
  await submitTwice(first, "Use this app");
  await first.getByText("is set up").waitFor();

  // The client runs beside the gateway, so the first tap on Allow also ends the sign-in.
  const ann = await open(PHONE);
  const agent = await connect2(t, gateway.url, await Application.start(t, ann), async () => {
    await ann.getByLabel("Name").fill("ann");
    await ann.getByLabel("Password").fill(PASSWORD);
    await ann.getByLabel("Authenticator code").fill(totp(seed, 1));
    await submitTwice(ann, "Sign in");
    await submitTwice(ann, "Allow");
    assert.match(ann.url(), /\/back\?code=/);
  });
  assert.equal((await agent("sandbox_balance", { wallet: "+254722000111" })).data.balance, "0 KES");
});
