// Signing in through a real OpenID Connect provider.

import assert from "node:assert/strict";
import type { RequestListener } from "node:http";
import { test } from "node:test";
import Provider from "oidc-provider";
import { bearing, connectWith } from "./agents.js";
import { Gateway, serve } from "./gateway.js";
import { launch, login, press } from "./people.js";

test("the console and lango login sign in at a provider, whose groups give scopes", async (t) => {
  let listener: RequestListener = () => {};
  const issuer = await serve(t, (request, response) => listener(request, response));
  const tables = `[[issuers]]\nissuer = "${issuer}"\n[issuers.sign_in]\nclient_id = "lango"\nclient_secret = "s+e/c ret"
scopes = ["groups"]\ngroups = { finance = ["approvals:decide"] }`;
  const [gateway, open] = await Promise.all([Gateway.start(t, tables, "embedded_issuer = true"), launch(t)]);
  listener = new Provider(issuer, {
    clients: [
      { client_id: "lango", client_secret: "s+e/c ret", redirect_uris: [`${gateway.origin}/console/sign-in/return`] },
    ],
    claims: { groups: ["groups"] },
    conformIdTokenClaims: false,
    pkce: { required: () => true },
    findAccount: (_, sub) => ({
      accountId: sub,
      claims: () => ({ sub, groups: [sub === "ann" ? "finance" : "sales"] }),
    }),
  }).callback();

  const [ann, sam] = [await open(), await open()];
  const signIn = async (page: typeof ann, name: string) => {
    // The provider's own pages would fetch a font.
    await page.route(
      (url) => url.hostname !== "127.0.0.1",
      (route) => route.abort(),
    );
    await page.getByRole("link", { name: "Sign in with" }).click();
    await page.locator("[name=login]").fill(name);
    await page.locator("[name=password]").fill("anything");
    await press(page, "Sign-in");
    await press(page, "Continue");
  };
  await sam.goto(`${gateway.origin}/console`);
  await signIn(sam, "sam");
  await sam.getByText("none of your groups has a scope here").waitFor();

  const token = await gateway.run("token", "--subject", "bot", "--scope", "payments:execute payments:status");
  const agent = await connectWith(t, gateway.url, bearing(token));
  const held = await agent("sandbox_pay", { amount: 100, payee: "0722000111", idempotency_key: "invoice-3001" });
  await login(gateway, ann, () => signIn(ann, "ann"));
  const [vote] = (await gateway.json("holds", "approve", held.id)).hold.votes;
  assert.deepEqual([vote.by, vote.proof.method], [`${issuer}#ann`, "sign_in"]);
  assert.equal((await agent("sandbox_balance", { wallet: "+254722000111" })).data.balance, "100 KES");
  await ann.goto(`${gateway.origin}/console/payments`);
  await ann.getByText("+254722000111").waitFor();
});
