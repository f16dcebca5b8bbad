// What openai_agent.py does, on the OpenAI Agents SDK for JavaScript.

import { json } from "node:stream/consumers";
import { Agent, MCPServerStreamableHttp, Runner } from "@openai/agents-core";
import { assistantMessage, functionCall, ScriptedModel } from "@openai/agents-core/testing";
import { type Call, requestInit, say, url } from "./driver.js";

const calls = (await json(process.stdin)) as Call[];
const turns = calls.map((call, n) => [functionCall(call.name, call.arguments, { callId: `call-${n}` })]);
const model = new ScriptedModel([...turns, [assistantMessage("Done.")]]);
const server = new MCPServerStreamableHttp({ name: "Payments", url: url.href, requestInit });
await server.connect();
const agent = new Agent({ name: "Payer", model, mcpServers: [server] });
await new Runner({ tracingDisabled: true }).run(agent, "Pay the invoices.");
await server.close();

const heard = model.lastCall?.request.input;
if (!Array.isArray(heard)) throw new Error("The model was given no tool output.");
say(heard.flatMap((item) => (item.type === "function_call_result" ? [item.output] : [])));
