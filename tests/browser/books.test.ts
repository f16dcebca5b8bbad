// Support staff find a refused attempt, and an accountant takes the month's totals and its spreadsheet.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";
import { bearing, connectWith } from "./agents.js";
import { Gateway, printed } from "./gateway.js";
import { inspect } from "./inspect.js";
import { launch, press } from "./people.js";

test("a refusal is found by its payee, and the export adds up to the totals", async (t) => {
  const [gateway, open] = await Promise.all([Gateway.prepare(t), launch(t)]);
  const demo = gateway.spawn("demo", "--listen", "127.0.0.1:0");
  const [link, token] = await Promise.all([printed(demo, /(http\S+welcome\S+)\n/), printed(demo, /Bearer (\S+)\n/)]);
  const [page, { origin }] = [await open(), new URL(link)];
  await page.goto(link);
  await press(page, "Continue");
  await page.getByRole("navigation").waitFor();
  const agent = await connectWith(t, new URL("/mcp", origin), bearing(token));
  const pay = (amount: number, payee: string) =>
    agent("sandbox_pay", { amount, payee, idempotency_key: `invoice-${amount}` });
  for (let number = 10; number < 22; number++) await pay(number * 10, `0722 000 1${number}`);
  await pay(900_000, "0733 000 999");

  await page.goto(`${origin}/console`);
  await inspect(page, "books-overview");
  await page.getByRole("link", { name: "Payments", exact: true }).click();
  await page.getByLabel("Search").waitFor();
  await inspect(page, "books-payments");
  await page.getByLabel("Search").fill("0733000999");
  await press(page, "Find");
  await page.waitForURL(/search=/);
  await page.getByRole("link", { name: "900,000 KES" }).click();
  await page.getByText("Stopped by").waitFor();
  await inspect(page, "books-refusal");
  await page.goto(`${origin}/console/audit?search=0733000999&event=voted`);
  await page.getByText("as the payee +254733000999").waitFor();
  await inspect(page, "books-audit");

  await page.goto(`${origin}/console/totals?by=payee`);
  await inspect(page, "books-totals");
  const total = await page.locator("h2 .amount").first().innerText();
  const [download] = await Promise.all([page.waitForEvent("download"), press(page, "Download CSV")]);
  const [heading, ...rows] = (await readFile(await download.path(), "utf8")).trim().split("\n");
  const [amount, state] = ["amount", "state"].map((name) => heading.split(",").indexOf(name));
  const counted = rows.map((row) => row.split(",")).filter((row) => ["held", "succeeded"].includes(row[state]));
  assert.ok(counted.length >= 12);
  assert.equal(`${counted.reduce((sum, row) => sum + Number(row[amount]), 0).toLocaleString("en")} KES`, total);
  const [workbook] = await Promise.all([page.waitForEvent("download"), press(page, "Download Excel")]);
  assert.equal(workbook.suggestedFilename(), "payments.xlsx");
});
