// An agent on @modelcontextprotocol/sdk 1.x.

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport, StreamableHTTPError } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { clientInfo, relay, requestInit, say, url } from "./driver.js";

const transport = new StreamableHTTPClientTransport(url, { requestInit });
const client = new Client(clientInfo);
await client.connect(transport);
const { tools } = await client.listTools();
say({ protocol: transport.protocolVersion, tools });

await relay(
  (call) => client.callTool(call),
  // This version keeps the response's body only as the end of its message.
  (error) =>
    error instanceof StreamableHTTPError
      ? { status: error.code, body: error.message.slice(error.message.indexOf("{")) }
      : undefined,
);
await client.close();
