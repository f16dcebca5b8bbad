// An agent that pays through mppx, under a throwaway key. It makes the one call on its command line,
// and prints the result or the error, with how many payments it signed.

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { evm } from "mppx/client";
import { McpClient } from "mppx/mcp/client";
import { generatePrivateKey, privateKeyToAccount } from "viem/accounts";

const [url, call] = process.argv.slice(2);
const requestInit = { headers: { Authorization: `Bearer ${process.env.LANGO_TOKEN}` } };
const client = new Client({ name: "lango-interop", version: "1" });
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));

let signed = 0;
const paying = McpClient.wrap(client, {
  methods: [evm.charge({ account: privateKeyToAccount(generatePrivateKey()), currencies: [evm.assets.base.USDC] })],
  onPaymentRequired: () => {
    signed += 1;
    return true;
  },
});
const answer = await paying.callTool(JSON.parse(call)).then(
  (result) => ({ result }),
  (error) => ({ error: String(error) }),
);
console.log(JSON.stringify({ ...answer, signed }));
await client.close();
