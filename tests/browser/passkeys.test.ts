// Passkeys in Chromium's virtual authenticator, and the pages for people and agents.

import assert from "node:assert/strict";
import { test } from "node:test";
import { bearing, connectWith } from "./agents.js";
import { Gateway } from "./gateway.js";
import { inspect } from "./inspect.js";
import { addPasskey, enrol, launch, login, PASSWORD, plugIn, press } from "./people.js";

const atLocalhost = (url: string) => url.replace("127.0.0.1", "localhost");

test("two people sign a payment with passkeys, and the log alone shows that they did", async (t) => {
  const [gateway, open] = await Promise.all([Gateway.start(t), launch(t)]);
  const origin = atLocalhost(gateway.origin);
  await gateway.restart((configuration) => `public_url = "${origin}/mcp"\n${configuration}`);
  const token = await gateway.run("token", "--subject", "payroll", "--scope", "payments:status payments:execute");
  const agent = await connectWith(t, new URL("/mcp", origin), bearing(token));
  const ann = await enrol(await open(), (await gateway.json("users", "add", "ann")).link);
  const phone = await plugIn(ann);
  await ann.goto(`${origin}/console/account`);
  await inspect(ann, "account-new");
  await addPasskey(ann);

  await press(ann, "Sign out");
  await ann.getByRole("button", { name: "Use a passkey" }).waitFor();
  await inspect(ann, "sign-in-passkey");
  await press(ann, "Use a passkey");
  await ann.getByRole("link", { name: "People" }).click();
  await ann.getByLabel("Name").fill("bob");
  await press(ann, "Add");
  const link = await ann.locator("#link").innerText();
  await inspect(ann, "people-link");
  const bob = await enrol(await open(), link);
  await plugIn(bob, "usb");
  await addPasskey(bob, "Security key");

  const held = await agent("sandbox_pay", { amount: 42000, payee: "0722 000 111", idempotency_key: "invoice-2291" });
  for (const person of [ann, bob]) {
    await person.goto(`${origin}/console/payments/${held.id}`);
    for (const point of await person.getByRole("checkbox").all()) await point.check();
  }
  await phone.verifies(false);
  await press(ann, "Approve");
  await ann.getByText("Nothing was done. No passkey answered.").waitFor();
  await inspect(ann, "review-passkey");
  await phone.verifies(true);
  await press(ann, "Approve");
  await ann.getByText("You have approved this.").waitFor();
  await bob.getByText("1 of 2").waitFor();
  await press(bob, "Approve");
  await bob.getByText("bob, by passkey").waitFor();
  await bob.getByText("Outcome: succeeded").waitFor();

  // The command line cannot ask for a passkey, so it takes the one given for its sign-in.
  await login(gateway, ann, async () => {
    await press(ann, "Use a passkey");
    await ann.getByRole("link", { name: "Go on at localhost" }).click();
    await press(ann, "Use a passkey");
  });
  const terms = ["--agent", "payroll", "--total", "9 KES", "--per-call", "9 KES", "--expires", "1d"];
  assert.equal((await gateway.json("mandates", "create", ...terms)).state, "active");

  await ann.goto(`${origin}/console/account`);
  await ann.getByText("Change your password").click();
  await ann.getByLabel("Present password").fill(PASSWORD);
  for (const input of await ann.getByLabel("New password").all()) await input.fill("a much better password");
  await inspect(ann, "account-passkeys");
  await press(ann, "Change it");
  await ann.getByText("Your password is changed").waitFor();

  await ann.goto(`${origin}/console/agents`);
  await ann.getByText("Revoke its tokens…").click();
  await ann.getByText("Add an agent with a secret").click();
  await inspect(ann, "agents-open");
  await press(ann, "Revoke its tokens");
  await ann.getByText("are revoked").first().waitFor();
  await ann.goto(`${origin}/console/mandates`);
  for (const [label, value] of Object.entries({
    Agent: "staff",
    "Total to pay": "90,000 KES",
    "Most per": "900 KES",
    Lasts: "365d",
  }))
    await ann.getByLabel(label).fill(value);
  await ann.getByLabel("That total is for").selectOption("month");
  await ann.getByText("A longer list of payees").click();
  await ann.getByLabel("Paste them").fill(Array.from({ length: 200 }, (_, row) => `0722 000 ${100 + row}`).join("\n"));
  await inspect(ann, "mandate-form");
  await press(ann, "Grant");
  await ann.getByText("200 payees").waitFor();
  await inspect(ann, "mandate-recurring");
  await ann.goto(`${origin}/console/people`);
  await inspect(ann, "people-two");
  await ann.getByRole("link", { name: "bob" }).click();
  await ann.getByText("Change this account").waitFor();
  await inspect(ann, "person");

  const verified = await gateway.json("audit", "verify");
  assert.deepEqual([verified.votes, verified.signed_votes], [2, 2]);
});

test("a second passkey is confirmed by the first", async (t) => {
  const [gateway, open] = await Promise.all([Gateway.start(t), launch(t)]);
  const ann = await enrol(await open(), atLocalhost((await gateway.json("users", "add", "ann")).link));
  const first = await plugIn(ann, "usb");
  await addPasskey(ann);

  // She touches the new key to make a passkey, and then the old one to confirm it.
  const plugFirstIn = await first.unplug();
  const second = await first.another();
  await ann.route("**/console/passkey", async (route) => {
    if (route.request().postData()?.includes("new_passkey")) await second.unplug().then(plugFirstIn);
    await route.continue();
  });
  await addPasskey(ann, "Spare key");
  await ann.getByRole("row", { name: "Spare key" }).getByRole("button", { name: "Remove" }).click();
  await ann.getByText("Add a second").waitFor();
  const [old, spare] = (await gateway.json("audit", "verify")).passkeys;
  assert.equal(spare.vouched_by, old.fingerprint);
});
