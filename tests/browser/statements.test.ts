// What the pages say of money, lists, upstreams and policy, beside what the upstream executed.

import assert from "node:assert/strict";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { startWithBank } from "./bank.js";
import { inspect } from "./inspect.js";
import { press } from "./people.js";

const TAKINGS = '[[budgets]]\nname = "takings"\nper = "all"\nwindow = "day"\nlimit = "9,000 KES"\ncounts = ["collect"]';

test("every amount says which way it goes and whether it is real, and a mandate says what it binds", async (t) => {
  const { bank, agent, ann, pay, visit, sees } = await startWithBank(t, TAKINGS);
  const incoming = await agent("bank_collect", { amount: 3500, to: "0722 000 111", idempotency_key: "order-no-1" });
  const simulated = await agent("sandbox_pay", { amount: 900, payee: "0722 000 111", idempotency_key: "trial-no-1" });
  const outgoing = await pay(400);
  await visit("approvals");
  await inspect(ann, "approvals-mixed");
  for (const [call, words] of [
    [incoming, "3,500 KES coming in"],
    [simulated, "900 KES going out (simulated)"],
    [outgoing, "400 KES going out"],
  ] as const) {
    await visit(`payments/${call.id}`);
    await press(ann, `Approve ${words}`);
    await sees("Outcome: succeeded");
  }
  for (const page of ["payments", "audit", ""]) {
    await visit(page);
    for (const words of ["3,500 KES incoming", "900 KES outgoing simulated", "400 KES outgoing"]) await sees(words);
  }
  const total = (name: string) =>
    ann
      .locator("section", { has: ann.getByRole("heading", { name, exact: true }) })
      .locator("strong")
      .innerText();
  assert.equal(await total("agent-daily outgoing"), "400 KES");
  assert.equal(await total("agent-daily outgoing simulated"), "900 KES");
  assert.equal(await total("takings incoming"), "3,500 KES");
  await inspect(ann, "overview-mixed");

  const grant = async (terms: Record<string, string>) => {
    await visit("mandates");
    const all = { "Total to pay": "50 KES", Most: "50 KES", Lasts: "1d", ...terms };
    for (const [label, value] of Object.entries(all)) await ann.getByLabel(label).fill(value);
    await Promise.all([ann.waitForEvent("load"), press(ann, "Grant")]);
  };
  await grant({ Agent: "payroll" });
  await visit(`payments/${(await pay(60)).id}`);
  await sees("above the mandate's limit of 50 KES for one call");
  assert.equal((await pay(50)).state, "succeeded");
  await grant({ Agent: "payrol", "Only these tools": "bank_collect" });
  for (const words of ["spent", "It pays nothing out", "did you mean"]) await sees(words);
  await inspect(ann, "mandates-mixed");
  assert.equal(bank.executions, 3);
});

test("an emptied page, an unsent call, a rejected policy and a down upstream each tell the truth", async (t) => {
  const { bank, gateway, agent, ann, pay, visit, sees } = await startWithBank(t);
  await pay(10);
  const next = await pay(11);
  for (let amount = 12; amount < 60; amount++) await pay(amount);
  const newest = await pay(60);
  await visit("approvals");
  await ann.getByRole("link", { name: "Newer" }).click();
  await ann.getByRole("link", { name: "Review 60 KES" }).waitFor();
  await agent("lango_cancel", { id: newest.id });
  await sees("There may be calls on others");
  await ann.getByRole("link", { name: "Oldest" }).click();
  await ann.getByRole("link", { name: "Review 10 KES" }).waitFor();

  await writeFile(join(gateway.folder, "policies", "broken.rego"), "package lango.rules.broken\n\nblock contains {\n");
  await visit("policy");
  await sees("before the rejected edit");
  await visit("audit");
  await sees(/broken\.rego.* did not load; revision \w+ stayed in force/);

  bank.stop();
  await visit(`payments/${next.id}`);
  await press(ann, "Approve");
  await sees("It has not been sent yet");
  assert.doesNotMatch(await ann.locator(".timeline").innerText(), /^Sent/m);
  await inspect(ann, "unsent");
  await visit("upstreams");
  await sees(/connection (was )?refused/i);
  assert.doesNotMatch(await ann.locator("main").innerText(), /::|\w+Error/);
  await inspect(ann, "upstream-down");
  assert.equal(bank.executions, 0);
});

test("an upstream that has hung is shown as down, and stays so", async (t) => {
  const { bank, agent, ann, pay, visit, sees } = await startWithBank(t, "timeout_ms = 2000");
  const { id } = await pay(100);
  bank.isHung = true;
  await visit(`payments/${id}`);
  await press(ann, "Approve");
  await sees("May have been sent");
  await Promise.all([1, 2, 3].map(() => agent("bank_balance", {})));
  await visit("upstreams");
  const health = ann.locator("section", { hasText: "bank" }).locator(".badge").last();
  await health.getByText("down").waitFor();
  // Long enough for the circuit breaker to let a call through again.
  for (let look = 0; look < 12; look++) {
    await ann.waitForResponse(/upstreams$/);
    assert.equal(await health.innerText(), "down");
  }
  assert.equal(bank.executions, 0);
});
