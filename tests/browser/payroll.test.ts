// A payroll from its sheet to the provider: through two people, the real mpesa-mcp and a crash.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { type TestContext, test } from "node:test";
import { fileURLToPath } from "node:url";
import type { Locator, Page } from "playwright-core";
import { Gateway, printed } from "./gateway.js";
import { inspect } from "./inspect.js";
import { enrol, launch, login, PHONE, press } from "./people.js";

const STAFF = Array.from({ length: 200 }, (_, index) => ({
  row: index + 3,
  name: `${["Wanjiku Kamau", "Otieno Odhiambo", "Amina Hassan", "Kiprop Cheruiyot"][index % 4]} ${index + 1}`,
  phone: `254712${300001 + index}`,
  amount: 2000 + 10 * index,
}));
const STRUCK = [9, 150];
const KILLED_AFTER = 95;

function sheet(staff: typeof STAFF) {
  const lines = staff.map((it) => `${it.name},0${it.phone.slice(3)},"${it.amount.toLocaleString("en")}",E-${it.row}`);
  const text = ["June payroll", "Name,Phone,Net pay,Ref", ...lines].join("\r\n");
  return { name: "payroll.csv", mimeType: "text/csv", buffer: Buffer.from(text) };
}

/** The fake provider on loopback, and the upstream's table for an mpesa-mcp that can reach nothing else. */
async function provider(t: TestContext, folder: string) {
  const python = join(process.env.LANGO_TEST_TOOLS ?? "", "main/bin/python");
  const cwd = fileURLToPath(new URL("../../interop", import.meta.url));
  const fake = spawn(python, ["-m", "harness.payouts", folder], { cwd, stdio: ["pipe", "pipe", "inherit"] });
  t.after(() => void fake.stdin.end());
  const lines = createInterface(fake.stdout);
  const { program, variables } = JSON.parse((await once(lines, "line"))[0]);
  const env = Object.entries(variables).map(([name, value]) => `${name} = ${JSON.stringify(value)}`);
  const table = `[upstreams.mpesa]\nmanifest = "mpesa"\ncommand = ["${program}"]\nstart_timeout_ms = 120000\nenv = { ${env.join(", ")} }`;
  return { lines, table };
}

async function upload(page: Page, staff: typeof STAFF): Promise<void> {
  await page.getByLabel("Sheet").setInputFiles(sheet(staff));
  await press(page, "Check and hold");
}

test("two people approve a payroll of 200 with two rows struck out, and a crash pays nobody twice", async (t) => {
  const [gateway, open] = await Promise.all([Gateway.prepare(t), launch(t)]);
  const { lines, table } = await provider(t, gateway.folder);
  const budget = '[[budgets]]\nname = "daily"\nper = "agent"\nwindow = "day"\nlimit = "900,000 KES"';
  const configure = (address: string) =>
    writeFile(join(gateway.folder, "lango.toml"), `listen = "${address}"\nprofile = "en-KE"\n${table}\n${budget}`);
  await configure("127.0.0.1:0");
  const serving = gateway.spawn("serve");
  gateway.origin = await printed(serving, /listening on (\S+)\/mcp/);
  await configure(new URL(gateway.origin).host);
  const paid: { phone: string; amount: number }[] = [];
  lines.on("line", (line) => paid.push(JSON.parse(line)) === KILLED_AFTER && serving.kill("SIGKILL"));
  const killed = once(serving, "exit");

  const clerk = await enrol(await open(), (await gateway.json("users", "add", "clerk")).link);
  await login(gateway, clerk);
  const links = [await gateway.json("users", "add", "ann"), await gateway.json("users", "add", "bob")];
  const [ann, bob] = [await enrol(await open(), links[0].link), await enrol(await open(PHONE), links[1].link)];
  while ((await fetch(`${gateway.origin}/readyz`).then((reply) => reply.text())).includes('"mpesa":"up"') === false) {
    await clerk.waitForTimeout(250);
  }

  await clerk.goto(`${gateway.origin}/console`);
  await clerk.getByRole("link", { name: "Batches" }).click();
  await upload(clerk, [{ ...STAFF[0], phone: "25471" }, STAFF[1], { ...STAFF[2], amount: 250001 }]);
  await clerk.getByText(/Row 3: .*INVALID_PAYEE/).waitFor();
  await clerk.getByText(/Row 5: .*PAYMENT_LIMIT/).waitFor();
  await inspect(clerk, "batch-faults");
  await upload(clerk, STAFF);
  await clerk.getByText("someone else must approve it").waitFor();
  const id = new URL(clerk.url()).pathname.split("/").pop() ?? "";

  let clicks = 0;
  const click = (target: Locator) => {
    clicks += 1;
    return target.click();
  };
  const approve = async (page: Page, strikes: number[]) => {
    clicks = 0;
    await click(page.getByRole("navigation").getByRole("link", { name: "Approvals" }));
    await click(page.getByRole("link", { name: /Review .* KES/ }));
    await page.getByRole("heading", { name: "Rows" }).waitFor();
    for (const row of strikes) await click(page.getByLabel(`Strike out row ${row}`, { exact: true }));
    assert.equal(await page.getByRole("button", { name: /^Approve/ }).count(), strikes.length > 0 ? 0 : 1);
    if (strikes.length > 0) await click(page.getByRole("button", { name: "Strike out the ticked rows" }));
    await page.getByText("2 struck out").waitFor();
    assert.equal(await page.locator(".rows li").count(), STAFF.length);
    for (const point of await page.locator("[name=point]").all()) await point.check();
    await click(page.getByRole("button", { name: /^Approve 593,470 KES/ }));
    assert.ok(clicks < 10, `${clicks} clicks`);
  };
  await approve(ann, STRUCK);
  await ann.getByText("It now needs another person").waitFor();
  await inspect(ann, "batch-review");
  assert.equal(paid.length, 0);
  await approve(bob, []);
  await bob.getByText("Its rows are being sent").waitFor();

  assert.deepEqual(await killed, [null, "SIGKILL"]);
  await bob.getByText("lost touch with the gateway").waitFor();
  await inspect(bob, "batch-sending");
  await printed(gateway.spawn("serve"), /(listening) on/);
  await bob.getByText("Outcome: completed").waitFor({ timeout: 240_000 });
  await bob.getByRole("link", { name: "Problems" }).click();
  await bob.waitForURL(/problems/);
  await inspect(bob, "batch-completed");
  await clerk.goto(`${gateway.origin}/console/batches`);
  await inspect(clerk, "batches");

  // A row that was in flight may or may not have arrived. Every other row arrived exactly once.
  const { rows, counts } = await gateway.json("batches", "show", id);
  assert.deepEqual(Object.keys(counts), ["pending", "struck", "unknown"]);
  assert.ok(counts.unknown <= 10, JSON.stringify(counts));
  const allowed: Record<string, number[]> = { pending: [1], struck: [0], unknown: [0, 1] };
  for (const [index, { row, phone, amount }] of STAFF.entries()) {
    const arrived = paid.filter((payout) => payout.phone === phone);
    assert.equal(rows[index].state === "struck", STRUCK.includes(row));
    assert.ok(allowed[rows[index].state].includes(arrived.length), `row ${row} was paid ${arrived.length} times`);
    assert.ok(arrived.every((payout) => payout.amount === amount));
  }
  assert.ok(paid.every((payout) => STAFF.some((it) => it.phone === payout.phone)));
  await gateway.run("audit", "verify");
});
