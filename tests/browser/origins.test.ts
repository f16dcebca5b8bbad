// Clients that reach the gateway under another name for loopback, or from another site's page.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Application, connect1, connect2 } from "./agents.js";
import { Gateway, serve } from "./gateway.js";
import { enrol, launch, press, signIn } from "./people.js";

test("both official clients sign in at localhost to a gateway on 127.0.0.1", async (t) => {
  const [gateway, open] = await Promise.all([Gateway.start(t), launch(t)]);
  await enrol(await open(), (await gateway.json("users", "add", "ann")).link);
  const url = gateway.url;
  url.hostname = "localhost";
  for (const connect of [connect1, connect2]) {
    const ann = await open();
    const agent = await connect(t, url, await Application.start(t, ann), async () => {
      await signIn(ann, "ann");
      await press(ann, "Allow");
    });
    assert.equal((await agent("sandbox_balance", {})).state, "succeeded");
  }
});

test("only a page on an allowed site can read the challenge and call a tool", async (t) => {
  const site = () => serve(t, (_, response) => response.end("A page"));
  const [allowed, other, open] = await Promise.all([site(), site(), launch(t)]);
  const gateway = await Gateway.start(t, "", `allowed_origins = ["${allowed}"]`);
  const token = await gateway.run("token", "--subject", "page", "--scope", "payments:status");
  const page = await open();
  const call = (bearer: string) =>
    page.evaluate(
      async ([url, bearer]) => {
        const response = await fetch(url, {
          method: "POST",
          headers: {
            accept: "application/json, text/event-stream",
            authorization: `Bearer ${bearer}`,
            "content-type": "application/json",
          },
          body: JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params: { name: "sandbox_balance" } }),
        });
        return `${response.status} ${response.headers.get("www-authenticate")} ${await response.text()}`;
      },
      [gateway.url.href, bearer],
    );

  await page.goto(allowed);
  assert.match(await call("expired"), /^401 Bearer .*resource_metadata=/);
  assert.match(await call(token), /^200 .*"succeeded"/);
  await page.goto(other);
  await assert.rejects(call(token), /Failed to fetch/);
});
