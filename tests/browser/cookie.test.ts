// Another program on the gateway's host is sent the console's cookie, and can change nothing with it.

import assert from "node:assert/strict";
import { test } from "node:test";
import { bearing, connectWith } from "./agents.js";
import { Gateway, serve } from "./gateway.js";
import { enrol, launch, press } from "./people.js";

test("the cookie that a browser brings to another port approves nothing", async (t) => {
  const [gateway, open] = await Promise.all([Gateway.start(t), launch(t)]);
  const ann = await enrol(await open(), (await gateway.json("users", "add", "ann")).link);
  const token = await gateway.run("token", "--subject", "bot", "--scope", "payments:execute payments:status");
  const agent = await connectWith(t, gateway.url, bearing(token));
  const held = await agent("sandbox_pay", { amount: 100, payee: "0722000111", idempotency_key: "invoice-4001" });
  const balance = async () => (await agent("sandbox_balance", { wallet: "+254722000111" })).data.balance;

  let cookie = "";
  const neighbour = await serve(t, (request, response) => {
    cookie ||= request.headers.cookie ?? "";
    response.end();
  });
  await ann.goto(`${neighbour}/console`);
  const review = `${gateway.origin}/console/payments/${held.id}`;
  const html = await (await fetch(review, { headers: { cookie } })).text();
  const body = new URLSearchParams({ action: "approve" });
  for (const [, name, value] of html.matchAll(/name="(form_token|digest)" value="([^"]+)"/g)) body.set(name, value);
  assert.ok(body.has("digest"));
  assert.equal((await fetch(review, { method: "POST", headers: { cookie }, body })).status, 403);
  const headers = { Authorization: `Bearer ${/lango=([^;]+)/.exec(cookie)?.[1]}` };
  assert.equal(
    (await fetch(`${gateway.origin}/api/holds/${held.id}/approve`, { method: "POST", headers })).status,
    401,
  );
  assert.equal(await balance(), "0 KES");

  await ann.goto(review);
  await press(ann, "Approve");
  await ann.getByText("Outcome: succeeded").waitFor();
  assert.equal(await balance(), "100 KES");
});
