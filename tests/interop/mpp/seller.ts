// An MCP server on stdio whose tools are paid for through mppx. It has no chain and opens no socket:
// settling a payment, and doing a tool's work, each append a line to the file named on its command line.

import { randomBytes } from "node:crypto";
import { appendFileSync } from "node:fs";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { CallToolRequestSchema, ListToolsRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { evm, Mppx, Transport } from "mppx/server";

const [books, recipient, price] = process.argv.slice(2);

function note(entry: Record<string, unknown>): void {
  appendFileSync(books, `${JSON.stringify(entry)}\n`);
}

const charge = evm.charge({
  currency: evm.assets.base.USDC,
  recipient: recipient as `0x${string}`,
  settle: async ({ payload }) => {
    note({ settled: payload.value });
    return { reference: `0x${"7a".repeat(32)}` };
  },
});
const payments = Mppx.create({
  // The method brings an HTTP transport of its own, which would take the place of this one.
  methods: [{ ...charge, transport: Transport.mcpSdk() }],
  transport: Transport.mcpSdk(),
  realm: "seller.test",
  secretKey: randomBytes(32).toString("hex"),
});

const { server } = new McpServer({ name: "seller", version: "1" }, { capabilities: { tools: {} } });
const inputSchema = { type: "object" as const, properties: { city: { type: "string" } }, required: ["city"] };
server.setRequestHandler(ListToolsRequestSchema, () => ({
  tools: ["forecast", "subscribe"].map((name) => ({ name, inputSchema })),
}));
server.setRequestHandler(CallToolRequestSchema, async ({ params }, extra) => {
  const payment = await payments.charge({ amount: price })(extra);
  if (payment.status === 402) throw payment.challenge;
  note({ served: params.name });
  return payment.withReceipt({ content: [{ type: "text", text: "Sunny, 27 degrees." }] });
});
await server.connect(new StdioServerTransport());
