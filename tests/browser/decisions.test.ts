// Approving, denying, settling and freezing when things are not simple, beside what the upstream executed.

import assert from "node:assert/strict";
import { test } from "node:test";
import type { Page } from "playwright-core";
import { Bank, startWithBank } from "./bank.js";
import { inspect } from "./inspect.js";
import { press, signIn } from "./people.js";

/** Two taps on one spot. The gateway acts on the first, whose reply the browser drops for that of the second. */
async function tapTwice(page: Page, name: string): Promise<void> {
  const button = page.getByRole("button", { name }).first();
  await button.click({ trial: true });
  const box = await button.boundingBox();
  assert.ok(box);
  const tap = () => page.mouse.click(box.x + box.width / 2, box.y + box.height / 2);
  const statuses: number[] = [];
  await page.route("**/console/**", async (route) => {
    const request = route.request();
    if (request.method() !== "POST" || statuses.length > 0) return route.continue();
    const [headers, body] = [await request.allHeaders(), request.postData()];
    statuses.push((await fetch(request.url(), { method: "POST", headers, body, redirect: "manual" })).status);
    await tap();
  });
  const second = page.waitForResponse((response) => response.request().method() === "POST");
  await Promise.all([page.waitForEvent("load"), tap()]);
  statuses.push((await second).status());
  await page.unrouteAll();
  assert.deepEqual(statuses, [303, 303], name);
}

test("a double tap on any button shows the page of one tap, and acts once", async (t) => {
  const { bank, gateway, ann, pay, visit, sees } = await startWithBank(t);
  await ann.goto(`${gateway.origin}/console/account`);
  await ann.getByLabel("6 to 12 digits").fill("739104");
  await ann.getByLabel("PIN again").fill("739104");
  await press(ann, "Use this PIN");
  await sees("is set up");

  await visit(`payments/${(await pay(100, { note: "odd" })).id}`);
  await ann.getByLabel("Your PIN").fill("739104");
  await tapTwice(ann, "Approve 100 KES");
  await ann.getByLabel("It failed").check();
  await ann.getByLabel("What you checked").fill("Not on the statement");
  await tapTwice(ann, "Settle");
  await sees("Settled as failed");

  await visit(`payments/${(await pay(200)).id}`);
  await ann.getByText("Deny it").click();
  await tapTwice(ann, "Deny");
  await sees("Ended as denied");

  await visit("mandates");
  const terms = { Agent: "invoices", "Total to pay": "900 KES", Most: "50 KES", Lasts: "1d" };
  for (const [label, value] of Object.entries(terms)) {
    await ann.getByLabel(label).fill(value);
  }
  await tapTwice(ann, "Grant");
  assert.equal(await ann.getByRole("button", { name: "Revoke" }).count(), 1);
  await tapTwice(ann, "Revoke");
  await sees("revoked");

  await visit("freeze");
  await tapTwice(ann, "Freeze everything");
  await ann.getByLabel("Agent").fill("payroll");
  await tapTwice(ann, "Freeze this agent");
  await tapTwice(ann, "Unfreeze");
  assert.equal(await ann.getByRole("button", { name: "Unfreeze" }).count(), 1);

  // The second tap may also come after the next page has loaded, and find another button there.
  const isHit = await ann.evaluate(`{
    const button = document.querySelector("td button");
    button.parentElement.replaceWith(button.parentElement);
    const { x, y, width, height } = button.getBoundingClientRect();
    document.elementFromPoint(x + width / 2, y + height / 2) === button;
  }`);
  assert.equal(isHit, false);

  bank.tools[0].description = "Now in dollars";
  await gateway.restart((configuration) => configuration);
  await visit("upstreams");
  await sees("Now in dollars");
  assert.doesNotMatch(await ann.locator("main").innerText(), /lango \w+/);
  await tapTwice(ann, "Accept exactly these changes");
  assert.equal(await ann.getByText("Now in dollars").count(), 0);
  assert.equal(bank.executions, 1);
});

test("an approval waits out a freeze, and is asked for anew after a twin or a change of endpoint", async (t) => {
  const { bank, gateway, ann, other, pay, visit, sees } = await startWithBank(t);
  const [first, second] = [await pay(4200), await pay(4200)];
  await pay(4200, {}, other);
  await visit("freeze");
  await press(ann, "Freeze everything");
  await sees("Frozen: the whole gateway");
  await visit(`payments/${first.id}`);
  await sees("If this call is approved, it waits");
  await sees("by invoices");
  await inspect(ann, "review-frozen");
  await press(ann, "Approve 4,200 KES going out");
  await sees("It has not been sent yet");
  assert.equal(bank.executions, 0);
  await visit("freeze");
  await press(ann, "Unfreeze");
  await sees("Nothing is frozen");
  await visit(`payments/${first.id}`);
  await sees("Outcome: succeeded");
  assert.equal(bank.executions, 1);

  await visit(`payments/${second.id}`);
  await press(ann, "Approve 4,200 KES");
  await ann.getByRole("alert").getByText("was approved, but was not sent").waitFor();
  await inspect(ann, "review-twin");
  await press(ann, "Approve anyway");
  assert.equal(await ann.locator("input:invalid").count(), 1);
  assert.equal(bank.executions, 1);
  await ann.getByLabel("I mean to send another").check();
  await press(ann, "Approve anyway");
  await sees("Outcome: succeeded");
  assert.equal(bank.executions, 2);

  const [moved, production] = [await pay(300), await Bank.start(t)];
  await gateway.restart((configuration) => configuration.replace(bank.url, production.url));
  await visit(`payments/${moved.id}`);
  await press(ann, "Approve 300 KES");
  await sees("endpoint or settings changed");
  assert.equal(production.executions, 0);
  await ann.getByLabel("the upstream has changed").check();
  await press(ann, "Approve anyway");
  await sees("Outcome: succeeded");
  assert.deepEqual([bank.executions, production.executions], [2, 1]);
});

test("a timed-out call is settled as failed only past a warning, and that can be corrected", async (t) => {
  const { bank, ann, pay, visit, sees } = await startWithBank(t, "timeout_ms = 3000");
  const { id } = await pay(700, { note: "slow" });
  await visit(`payments/${id}`);
  await press(ann, "Approve");
  await sees("may still be making this payment");
  await ann.getByLabel("It failed").check();
  await ann.getByLabel("What you checked").fill("Not on the statement");
  await press(ann, "Settle");
  await sees("It was not settled");
  await inspect(ann, "settle-awaited");
  await ann.getByLabel("Do not wait for the answer").check();
  await press(ann, "Settle");
  await sees("Settled as failed");
  await visit("");
  const used = ann.locator("section", { hasText: "agent-daily" }).locator("strong");
  assert.equal(await used.innerText(), "0 KES");

  await visit(`payments/${id}`);
  await ann.getByText("Correct this settlement").click();
  await ann.getByLabel("Charge it to the budgets again").check();
  await ann.getByLabel("What you checked").fill("It is on today's statement");
  await inspect(ann, "correction");
  await press(ann, "Correct it");
  await sees("Settled as succeeded");
  await visit("");
  assert.equal(await used.innerText(), "700 KES");
  assert.equal(bank.executions, 1);
});

test("a freeze that is dropped, misspelt or beyond lifting is said to be so", async (t) => {
  const { bank, ann, pay, visit, sees } = await startWithBank(t);
  const held = await pay(100);
  // As on a phone that has just woken, the page has not yet learnt that its sign-in is over.
  await visit("freeze");
  await ann.route("**/console/freeze", (route) =>
    route.request().resourceType() === "fetch" ? route.abort() : route.continue(),
  );
  await ann.context().clearCookies();
  await press(ann, "Freeze everything");
  await ann.getByRole("heading", { name: "Nothing was frozen" }).waitFor();
  await ann.unrouteAll();
  await inspect(ann, "freeze-dropped");
  await ann.getByRole("link", { name: "Sign in again" }).click();
  await signIn(ann, "ann");
  await ann.getByRole("alert").getByText("Your freeze was not made").waitFor();

  await ann.getByLabel("Agent").fill("payrol");
  await press(ann, "Freeze this agent");
  await sees(/may stop nothing.*did you mean.*payroll/);
  await ann.getByLabel("Agent").fill("ann");
  await press(ann, "Freeze this agent");
  await sees("It is not frozen yet");
  await inspect(ann, "freeze-own");
  await ann.getByLabel("I know that I cannot lift").check();
  await press(ann, "Freeze this agent");
  await sees("a second one must be added");
  await ann.getByLabel("Agent").fill("payroll");
  await press(ann, "Freeze this agent");
  await sees("Frozen: agent payroll");
  await visit(`payments/${held.id}`);
  await press(ann, "Approve");
  await sees("This call waits");
  assert.equal(bank.executions, 0);
});
