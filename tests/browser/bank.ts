// A payment server that counts what it executes, and a gateway in front of it with one administrator.

import { readFile } from "node:fs/promises";
import type { RequestListener } from "node:http";
import { json } from "node:stream/consumers";
import type { TestContext } from "node:test";
import { fileURLToPath } from "node:url";
import { bearing, connectWith } from "./agents.js";
import { Gateway, serve } from "./gateway.js";
import { enrol, launch } from "./people.js";

/** The tests run from `dist`. */
const FIXTURES = new URL("../../gateway/fixtures/", import.meta.url);
export const AGENT_SCOPES = "payments:status payments:quote payments:execute";

type Request = { id?: number; method: string; params: { arguments?: { note?: string } } };

/** A call with the note `odd` gets an answer that says nothing, one with `pending` is accepted, and one with `slow` gets none. */
export class Bank {
  executions = 0;
  url = "";
  isHung = false;
  private readonly running = new AbortController();

  private constructor(readonly tools: { description?: string }[]) {}

  static async start(t: TestContext): Promise<Bank> {
    const bank = new Bank(JSON.parse(await readFile(new URL("bank-tools.json", FIXTURES), "utf8")));
    const listener: RequestListener = async (request, response) => {
      if (request.method !== "POST") return void response.writeHead(405).end();
      const message = (await json(request)) as Request;
      if (bank.isHung) return;
      if (message.id === undefined) return void response.writeHead(202).end();
      const answer = bank.answer(message);
      if (!answer) return;
      response.writeHead(200, { "Content-Type": "application/json" });
      response.end(JSON.stringify({ jsonrpc: "2.0", id: message.id, ...answer }));
    };
    bank.url = `${await serve(t, listener, bank.running.signal)}/mcp`;
    return bank;
  }

  stop(): void {
    this.running.abort();
  }

  private answer({ method, params }: Request): object | undefined {
    const serverInfo = { name: "bank", version: "1" };
    switch (method) {
      case "initialize":
        return { result: { protocolVersion: "2025-11-25", capabilities: { tools: {} }, serverInfo } };
      case "ping":
        return { result: {} };
      case "tools/list":
        return { result: { tools: this.tools } };
      case "tools/call": {
        this.executions += 1;
        const note = params.arguments?.note;
        const status = { odd: "maybe", pending: "accepted" }[note ?? ""] ?? "paid";
        const structuredContent = { status, reference: `R${this.executions}` };
        return note === "slow" ? undefined : { result: { content: [], structuredContent } };
      }
      default:
        return { error: { code: -32601, message: "no such method" } };
    }
  }
}

export function bankTable(bank: Bank): string {
  const manifest = JSON.stringify(fileURLToPath(new URL("bank.toml", FIXTURES)));
  return `[upstreams.bank]\nurl = "${bank.url}"\nmanifest = ${manifest}`;
}

/** `settings` goes on from the bank's table. The starter's sandbox stands beside the bank. */
export async function startWithBank(t: TestContext, settings = "") {
  const bank = await Bank.start(t);
  const table = `${bankTable(bank)}\n${settings}`;
  const [gateway, open] = await Promise.all([Gateway.start(t, table), launch(t)]);
  const connect = async (name: string) =>
    connectWith(t, gateway.url, bearing(await gateway.run("token", "--subject", name, "--scope", AGENT_SCOPES)));
  const [agent, other] = [await connect("payroll"), await connect("invoices")];
  const ann = await enrol(await open(), (await gateway.json("users", "add", "ann")).link);
  let keys = 0;
  const pay = (amount: number, more: object = {}, by = agent) =>
    by("bank_pay", { amount, to: "0722 000 111", idempotency_key: `invoice-no-${++keys}`, ...more });
  const visit = (path: string) => ann.goto(`${gateway.origin}/console/${path}`);
  const sees = (words: string | RegExp) => ann.getByText(words).first().waitFor();
  return { bank, gateway, agent, other, ann, pay, visit, sees };
}
