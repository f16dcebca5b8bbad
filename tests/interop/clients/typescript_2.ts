// An agent on @modelcontextprotocol/client 2.x, in the negotiation mode given after the URL.

import { Client, SdkHttpError, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { clientInfo, relay, requestInit, say, url } from "./driver.js";

const mode = process.argv[3] === "legacy" ? "legacy" : "auto";
const client = new Client(clientInfo, { versionNegotiation: { mode } });
await client.connect(new StreamableHTTPClientTransport(url, { requestInit }));
const { tools } = await client.listTools();
say({ protocol: client.getNegotiatedProtocolVersion(), tools });

await relay(
  (call) => client.callTool(call),
  (error) => (error instanceof SdkHttpError ? { status: error.status, body: String(error.data.text) } : undefined),
);
await client.close();
