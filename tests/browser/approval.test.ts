// From a pasted URL to a payment that two people approve.

import assert from "node:assert/strict";
import { test } from "node:test";
import { ClientCredentialsProvider } from "@modelcontextprotocol/client";
import { Application, connect1, connect2, connectWith } from "./agents.js";
import { Gateway } from "./gateway.js";
import { enrol, launch, login, PHONE, press, signIn, totp } from "./people.js";

const PAYMENT = { amount: 150000, payee: "0722 000 111", note: "Maize, lot 14", idempotency_key: "invoice-2001" };
const WALLET = { wallet: "+254722000111" };

test("a client given only the URL signs in, and two people approve its payment", async (t) => {
  const [gateway, open] = await Promise.all([Gateway.start(t, '[approval]\nproof = ["totp", "pin"]'), launch(t)]);
  const ann = await enrol(await open(), (await gateway.json("users", "add", "ann")).link);
  await ann.getByLabel("6 to 12 digits").fill("739104");
  await ann.getByLabel("PIN again").fill("739104");
  await press(ann, "Use this PIN");
  await login(gateway, ann);
  const invite = async (name: string) => {
    const command = gateway.spawn("users", "add", name, "--pin", "--json");
    command.stdin?.end("739104\n");
    return JSON.parse((await command.stdout?.toArray())?.join("") ?? "").link;
  };
  const [bobsLink, ownersLink] = [await invite("bob"), await invite("owner")];
  const bob = await enrol(await open(PHONE), bobsLink);
  const seed = await bob.locator("#seed").innerText();
  await bob.getByLabel("The code that the app then shows").fill(totp(seed));
  await press(bob, "Use this app");
  await enrol(await open(), ownersLink);

  const owner = await open();
  const application = await Application.start(t, owner);
  const agent = await connect2(t, gateway.url, application, async () => {
    await signIn(owner, "owner");
    await press(owner, "Allow");
  });

  // Her queue is already open, and the payment appears in it.
  await ann.goto(`${gateway.origin}/console/approvals`);
  await ann.getByText("Nothing is waiting").waitFor();
  const held = await agent("sandbox_pay", PAYMENT);
  assert.equal(held.state, "held");
  await ann.getByRole("link", { name: "Review 150,000 KES" }).click();
  await owner.goto(ann.url());
  await signIn(owner, "owner");
  await owner.getByText("someone else must approve it").waitFor();

  // He starts his checklist on a phone. Her vote then changes his page, and his ticks stay.
  await bob.goto(ann.url());
  for (const point of await bob.getByRole("checkbox").all()) await point.check();
  await ann.getByRole("checkbox").first().focus();
  for (let point = 0; point < 5; point++) {
    await ann.keyboard.press("Space");
    await ann.keyboard.press("Tab");
  }
  await ann.keyboard.type("739104\n");
  await ann.getByText("It now needs another person").waitFor();
  assert.equal((await agent("sandbox_balance", WALLET)).data.balance, "0 KES");
  await bob.getByText("Yours is the last approval").waitFor();
  assert.equal(await bob.locator(":focus").getAttribute("value"), "4");
  await bob.getByLabel("Code from your authenticator").fill(totp(seed, 1));
  await press(bob, "Approve 150,000 KES");
  await bob.getByText("Outcome: succeeded").waitFor();

  // An access token that no longer works is refreshed without the person.
  const spent = application.tokens()?.refresh_token;
  application.saveTokens({ token_type: "Bearer", ...application.tokens(), access_token: "expired" });
  const collected = await agent("sandbox_pay", PAYMENT);
  assert.notEqual(application.tokens()?.refresh_token, spent);
  assert.deepEqual([collected.id, collected.state, collected.replayed], [held.id, "succeeded", true]);
  assert.equal((await agent("sandbox_balance", WALLET)).data.balance, "150,000 KES");
  const { votes } = (await gateway.json("payments", "show", held.id)).hold;
  const proofs = votes.map((vote: { by: string; proof: { method: string } }) => `${vote.by} ${vote.proof.method}`);
  assert.deepEqual(proofs, ["ann pin", "bob totp"]);

  // A further account now takes both of them. The code that he has just given still covers him.
  const [cy, cysLink] = [await open(), await invite("cy")];
  await cy.goto(cysLink);
  await cy.getByText("once a second person has approved").waitFor();
  await bob.goto(`${gateway.origin}/console/account`);
  await press(bob, "Approve");
  await bob.getByRole("heading", { name: "Add cy" }).waitFor({ state: "detached" });
  await enrol(cy, cysLink);
});

test("the older client, a published client and a client with a secret each connect", async (t) => {
  const [gateway, open] = await Promise.all([Gateway.start(t), launch(t)]);
  const { client_id: clientId, client_secret: clientSecret } = await gateway.json("clients", "add", "bot");
  await enrol(await open(), (await gateway.json("users", "add", "ann")).link);
  const ann = await open();
  const allow = (words: string) => async () => {
    await signIn(ann, "ann");
    await ann.getByText(words).waitFor();
    const [cookie] = (await ann.context().cookies()).filter((it) => it.name === "lango");
    await press(ann, "Allow");
    // The client could now have the browser bring it that cookie, so it is worth nothing.
    await ann.waitForURL(/back/);
    const headers = { Authorization: `Bearer ${cookie.value}`, Cookie: `lango=${cookie.value}` };
    assert.equal((await fetch(`${gateway.origin}/api/holds`, { headers })).status, 401);
    assert.match((await fetch(`${gateway.origin}/console`, { headers })).url, /sign-in/);
  };
  const authProvider = new ClientCredentialsProvider({ clientId, clientSecret, expectedIssuer: gateway.origin });
  for (const agent of [
    await connect1(t, gateway.url, await Application.start(t, ann), allow("nobody has checked it")),
    await connect2(t, gateway.url, await Application.start(t, ann, true), allow("It is published by")),
    await connectWith(t, gateway.url, { authProvider }),
  ]) {
    assert.equal((await agent("sandbox_balance", WALLET)).data.balance, "0 KES");
  }
});

test("an update that moves another freeze under a button says so, and pauses the button", async (t) => {
  const [gateway, open] = await Promise.all([Gateway.start(t), launch(t)]);
  const ann = await enrol(await open(), (await gateway.json("users", "add", "ann")).link);
  await login(gateway, ann);
  await gateway.json("freeze", "--agent", "rogue");
  await ann.goto(`${gateway.origin}/console/freeze`);
  await ann.getByText("No agent named").waitFor();
  await ann.clock.install();
  await ann.reload();
  await ann.clock.pauseAt(Date.now() + 1000);
  await gateway.json("freeze");
  await ann.clock.runFor(3000);
  await ann.getByText("This has just changed").waitFor();
  assert.equal(await ann.locator("form[inert]").count(), 1);
  await ann.clock.runFor(2000);
  assert.equal(await ann.locator("form[inert]").count(), 0);
});
