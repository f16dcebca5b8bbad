// A team's approver works through a morning's queue, on a desk and on a phone.

import assert from "node:assert/strict";
import { test } from "node:test";
import { startWithBank } from "./bank.js";
import { inspect } from "./inspect.js";
import { DESKTOP, PHONE, press } from "./people.js";

const TEAMS = `
[groups]
hr-leads = ["ann", "bob"]
buyers = ["mia"]
[teams.hr]
agents = ["payroll"]
approvers = "hr-leads"
[teams.purchasing]
agents = ["invoices"]
approvers = "buyers"`;

test("an approver clears 54 calls with one PIN, and decides the rest one after another on a phone", async (t) => {
  const { bank, gateway, agent, other, ann, pay, visit, sees } = await startWithBank(t, TEAMS);
  await ann.goto(`${gateway.origin}/console/account`);
  await ann.getByLabel("6 to 12 digits").fill("739104");
  await ann.getByLabel("PIN again").fill("739104");
  await press(ann, "Use this PIN");
  await sees("is set up");
  const calls = [];
  for (let number = 1; number <= 58; number++) {
    const note = `${number > 55 ? "Salary advance" : "Travel allowance"}, staff number ${number}`;
    calls.push(await pay(1000 + number, { to: `0722 000 ${100 + number}`, note }));
  }
  await pay(7777, { note: "Banner printing" }, other);

  await visit("approvals");
  const cards = ann.locator("#queue section");
  assert.equal(await cards.count(), 50);
  assert.match(await cards.first().innerText(), /1,001 KES.*Travel allowance, staff number 1\b/s);
  await ann.getByLabel("Select all on this page").check();
  await ann.getByLabel("Select 1,002 KES").uncheck();
  await sees("49 selected · 50,273 KES going out");
  await inspect(ann, "queue");
  await ann.getByRole("button", { name: "Review selected" }).click({ trial: true });
  assert.equal(await ann.evaluate("scrollY"), 0, "the button is in reach without scrolling");

  // A live update takes a withdrawn call out of the selection, and adds none to it.
  await agent("lango_cancel", { id: calls[2].id });
  await sees("48 selected · 49,270 KES going out");
  await press(ann, "Review selected");
  await ann.getByLabel("Your PIN").fill("739104");
  await inspect(ann, "selection");
  await press(ann, "Approve 48 calls: 49,270 KES going out");
  await sees("You approved 48 of 48 calls. Providers have taken 48.");
  await inspect(ann, "selection-outcome");
  assert.equal(bank.executions, 48);

  await ann.setViewportSize(DESKTOP);
  await ann.getByRole("link", { name: "Back to the queue" }).click();
  await ann.getByText("Filter", { exact: true }).click();
  await ann.getByLabel("Search").fill("travel");
  await press(ann, "Find");
  await ann.waitForURL(/travel/);
  await inspect(ann, "queue-filtered");
  await ann.getByLabel("Select all on this page").check();
  await press(ann, "Review selected");
  await press(ann, "Approve 6 calls");
  await sees("Providers have taken 6.");

  await ann.setViewportSize(PHONE);
  await visit("approvals");
  assert.equal(await cards.count(), 3, "the other team's call does not wait for her");
  await ann.getByRole("link", { name: "Review 1,056 KES" }).click();
  await inspect(ann, "queue-call");
  const shortcut = await ann.getByRole("link", { name: "Go to your decision" }).boundingBox();
  assert.ok(shortcut && shortcut.y + shortcut.height <= PHONE.height, "the way to the decision is on the first screen");
  for (const amount of ["1,056", "1,057", "1,058"]) {
    await ann.getByRole("link", { name: "Go to your decision" }).click();
    await press(ann, `Approve ${amount} KES`);
    await sees("Outcome: succeeded");
    await sees(`+2547220001${amount.slice(-2)}`);
    await ann.getByRole("link", { name: "Next to approve" }).click();
  }
  await sees("Nothing is waiting for you.");
  assert.equal(bank.executions, 57);
});
