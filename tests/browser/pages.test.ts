// Every page, at both widths and in both colour schemes.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Application, bearing, connect2, connectWith } from "./agents.js";
import { Gateway, printed } from "./gateway.js";
import { inspect } from "./inspect.js";
import { launch, press } from "./people.js";

const SECTIONS = [
  "approvals",
  "payments",
  "reconciliation",
  "upstreams",
  "mandates",
  "freeze",
  "policy",
  "configuration",
  "policy/shadow",
  "agents",
  "people",
  "audit",
  "account",
];

test("the demo's link opens a console that fits a phone and breaks no accessibility rule", async (t) => {
  const [gateway, open] = await Promise.all([Gateway.prepare(t), launch(t)]);
  const demo = gateway.spawn("demo", "--listen", "127.0.0.1:0");
  const [link, token] = await Promise.all([printed(demo, /(http\S+welcome\S+)\n/), printed(demo, /Bearer (\S+)\n/)]);
  const [page, { origin }] = [await open(), new URL(link)];
  await page.goto(`${origin}/console`);
  await inspect(page, "sign-in");
  await page.goto(link);
  await inspect(page, "welcome");
  await press(page, "Continue");

  const url = new URL("/mcp", origin);
  const agent = await connectWith(t, url, bearing(token));
  const pay = (amount: number, more: object) =>
    agent("sandbox_pay", { amount, payee: "0722 000 111", idempotency_key: `invoice-${amount}`, ...more });
  const lost = await pay(4200, { payee: "0733 000 222", simulate: "error" });
  await page.goto(`${origin}/console/payments/${lost.id}`);
  await press(page, "Approve");
  await page.getByText("Settle it").waitFor();
  await inspect(page, "unknown");
  const large = await pay(42000, { note: "Maize seed, order 2291" });
  await page.goto(`${origin}/console/payments/${large.id}`);
  await inspect(page, "review");
  await connect2(t, url, await Application.start(t, page), async () => {
    await inspect(page, "consent");
    await press(page, "Allow");
  });
  for (const section of ["", ...SECTIONS]) {
    assert.equal((await page.goto(`${origin}/console/${section}`))?.status(), 200);
    await inspect(page, section || "overview");
  }

  await page.goto(`${origin}/console`);
  demo.kill();
  await page.getByText("lost touch with the gateway").waitFor();
});
