// Closes a month of 5,000 payments, in the console and on the command line.

import assert from "node:assert/strict";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { AGENT_SCOPES, Bank, bankTable } from "./bank.js";
import { Gateway } from "./gateway.js";
import { inspect } from "./inspect.js";
import { enrol, launch, login, press } from "./people.js";

const PAYMENTS = Number(process.env.MONTH_PAYMENTS ?? 5000);
const IN_FLIGHT = 64;
const FEE_CENTS = 1527;
const OPENING_CENTS = 500_000_000;
const PLENTY = "9,000,000 KES";
const SECRET = "a-secret-of-enough-length";
const HEADINGS =
  "Receipt No.,Completion Time,Initiation Time,Details,Transaction Status,Paid In,Withdrawn,Balance,Other Party Info,Linked Transaction ID";

type Row = { receipt: string; at: number; details: string; cents: number; party?: string; linked?: string };

const phone = (n: number) => `254712${String(n).padStart(6, "0")}`;
const kes = (cents: number) =>
  `${(cents / 100).toLocaleString("en", { minimumFractionDigits: cents % 100 ? 2 : 0 })} KES`;

function payout(receipt: string, amount: number, payee: number, at = Date.now()): Row {
  const party = `${phone(payee).slice(0, 6)}***${phone(payee).slice(-3)} - WANJIKU KAMAU`;
  return { receipt, at, details: `Business Payment to ${party}`, cents: -100 * amount, party };
}

/** M-Pesa's organisation statement, with the newest row first. */
function statement(rows: Row[]): string {
  let balance = OPENING_CENTS;
  const lines = [...rows]
    .sort((one, other) => one.at - other.at)
    .map(({ receipt, at, details, cents, party, linked }) => {
      balance += cents;
      const time = new Date(at).toLocaleString("sv", { timeZone: "Africa/Nairobi" });
      const amounts = cents < 0 ? ["", (cents / 100).toFixed(2)] : [(cents / 100).toFixed(2), ""];
      return [receipt, time, time, details, "Completed", ...amounts, (balance / 100).toFixed(2), party, linked].join();
    });
  const title = `Opening Balance,${OPENING_CENTS / 100},Closing Balance,${(balance / 100).toFixed(2)}`;
  return [title, HEADINGS, ...lines.reverse()].join("\r\n");
}

test("a month reconciles to the cent, and names exactly the three withdrawals that bypassed Lango", async (t) => {
  const bank = await Bank.start(t);
  const callbacks = `[callbacks.safaricom]\nformat = "daraja"\nupstream = "bank"\nsecret = "${SECRET}"`;
  const [gateway, open] = await Promise.all([Gateway.start(t, `${bankTable(bank)}\n${callbacks}`), launch(t)]);
  const profile = JSON.parse(await readFile(new URL("../../../profiles/en-KE.json", import.meta.url), "utf8"));
  profile.max_payments_per_minute = 1_000_000;
  Object.assign(profile.limits.KES, { aml_daily_limit: PLENTY, split_from: PLENTY });
  await writeFile(join(gateway.folder, "profile.json"), JSON.stringify(profile));
  await gateway.restart((text) => text.replace('"en-KE"', '"profile.json"').replace("250,000 KES", PLENTY));
  const token = await gateway.run("token", "--subject", "payroll", "--scope", AGENT_SCOPES);
  const ann = await enrol(await open(), (await gateway.json("users", "add", "ann")).link);
  await login(gateway, ann);
  await gateway.run(
    "mandates",
    "create",
    "--agent",
    "payroll",
    "--total",
    PLENTY,
    "--per-call",
    "1,000 KES",
    "--expires",
    "1d",
  );

  const post = async (path: string, body: object) => {
    const headers = {
      Authorization: `Bearer ${token}`,
      "Content-Type": "application/json",
      Accept: "application/json, text/event-stream",
    };
    const response = await fetch(gateway.origin + path, { method: "POST", headers, body: JSON.stringify(body) });
    assert.equal(response.status, 200);
    return (await response.json()) as {
      result: { structuredContent: { reference: string }; _meta: Record<string, { id: string }> };
    };
  };
  const pay = async (key: string, amount: number, payee: number) => {
    const call = { amount, to: `+${phone(payee)}`, note: "pending", idempotency_key: `salary-no-${key}` };
    const params = { name: "bank_pay", arguments: call };
    return (await post("/mcp", { jsonrpc: "2.0", id: 1, method: "tools/call", params })).result;
  };
  const rows: Row[] = [];
  const totals = { matched: 0, lost: 0, lostCount: 0 };
  let next = 0;
  const payInTurn = async () => {
    for (let n = next++; n < PAYMENTS - 2; n = next++) {
      const [amount, receipt] = [100 + (n % 397), `TF${String(n).padStart(8, "0")}`];
      const { reference } = (await pay(String(n), amount, n)).structuredContent;
      const row = payout(receipt, amount, n);
      rows.push(row, { receipt, at: row.at, details: "Business Payment Charge", cents: -FEE_CENTS });
      if (n % 50 === 7) {
        totals.lost += amount * 100;
        totals.lostCount += 1;
        continue;
      }
      totals.matched += amount * 100;
      const ResultParameters = { ResultParameter: [{ Key: "TransactionAmount", Value: amount }] };
      const Result = { ResultCode: 0, ConversationID: reference, TransactionID: receipt, ResultParameters };
      await post(`/callbacks/safaricom/${SECRET}`, { Result });
    }
  };
  await Promise.all(Array.from({ length: IN_FLIGHT }, payInTurn));

  // Two equal payments in one minute, whose callbacks are both lost. The second is held as a twin.
  await pay("first-twin", 900, 9000);
  await gateway.run("holds", "approve", (await pay("second-twin", 900, 9000))._meta["lango/decision"].id);
  rows.push(payout("TFTWIN0001", 900, 9000), payout("TFTWIN0002", 900, 9000));
  rows.push({
    receipt: "TFREVERSAL",
    at: Date.now(),
    details: "Transaction Reversal",
    cents: 10_000,
    linked: "TF00000000",
  });
  // The first has the amount and the payee of a real payment.
  const weekAgo = Date.now() - 7 * 86_400_000;
  rows.push(
    payout("TFOUTSIDE1", 101, 1, rows[0].at),
    payout("TFOUTSIDE2", 900, 9001),
    payout("TFOUTSIDE3", 75_000, 9002, weekAgo),
  );
  const file = join(gateway.folder, "month.csv");
  await writeFile(file, statement(rows));
  const pending = () => gateway.json("payments", "list", "--state", "pending", "--limit", "200");
  while ((await pending()).length > totals.lostCount + 2) await new Promise((resolve) => setTimeout(resolve, 500));

  await ann.goto(`${gateway.origin}/console/statements`);
  const upload = async (chosen: Parameters<typeof ann.setInputFiles>[1]) => {
    await ann.getByRole("checkbox", { name: "bank" }).check();
    await ann.getByLabel("The provider's file").setInputFiles(chosen);
    await press(ann, "Import");
  };
  const damaged = Buffer.from(statement(rows.slice(0, 2)).replace("-15.27", "fifteen"));
  await upload({ name: "damaged.csv", mimeType: "text/csv", buffer: damaged });
  await ann.getByText('Nothing was imported. damaged.csv, row 3: Withdrawn: "fifteen"').waitFor();
  await upload(file);
  await ann.getByText("Never through Lango: 3.").waitFor();
  const outside = ["TFOUTSIDE1", "TFOUTSIDE2", "TFOUTSIDE3"];
  assert.deepEqual((await ann.locator("#outside code").allTextContents()).sort(), outside);
  const fees = FEE_CENTS * (PAYMENTS - 2);
  const expected = [
    ["Never through Lango", "3", "–", kes(7_600_100)],
    ["Proposed settlements", `${totals.lostCount + 1}`, kes(10_000), kes(totals.lost)],
    ["Ambiguous", "2", "–", kes(180_000)],
    ["Matched", `${PAYMENTS - 2 - totals.lostCount}`, "–", kes(totals.matched)],
    ["Fees", `${PAYMENTS - 2}`, "–", kes(fees)],
    ["All rows", `${rows.length}`, kes(10_000), kes(7_600_100 + totals.lost + 180_000 + totals.matched + fees)],
  ];
  assert.deepEqual(await ann.locator("#totals td").allTextContents(), expected.flat());
  await inspect(ann, "statement");

  const printed = await gateway.run("statements", "import", file, "--upstream", "bank");
  const blocks = printed.split("\n\n").map((block) => block.split("\n").map((line) => line.split(/ {2,}/)));
  assert.deepEqual(blocks[1].slice(1), expected);
  assert.deepEqual(
    blocks[2]
      .slice(2)
      .map((cells) => cells[2])
      .sort(),
    outside,
  );

  await press(ann, "Confirm");
  await ann.getByText(`Settled: ${totals.lostCount + 1}.`).waitFor();
  assert.equal((await gateway.json("payments", "list", "--state", "reversed")).length, 1);
  await ann.getByRole("link", { name: "Ambiguous" }).click();
  await inspect(ann, "statement-section");
  await ann.getByRole("link", { name: "Statements" }).click();
  await inspect(ann, "statements");

  // What is left is the two that the statement could not tell apart.
  await ann.getByRole("link", { name: "Reconciliation" }).click();
  await ann.getByRole("link", { name: "Settle several pending calls" }).click();
  await ann.getByLabel("All 2 on this page").check();
  await ann.getByLabel("They succeeded").check();
  await ann.getByLabel("What you checked").fill("Both are on the statement");
  await inspect(ann, "settle-several");
  await press(ann, "Settle the chosen calls");
  await ann.getByText("Settled: 2.").waitFor();
  assert.deepEqual([(await pending()).length, bank.executions], [0, PAYMENTS]);
});
