// The line protocol of harness/clients.py, shared by the TypeScript clients.

import { createInterface } from "node:readline";

export type Call = { name: string; arguments: Record<string, unknown> };

/** What an application can learn from an HTTP error that its client throws. */
export type HttpFailure = { status: number | undefined; body: string };

export const url = new URL(process.argv[2]);
export const requestInit = { headers: { Authorization: `Bearer ${process.env.LANGO_TOKEN}` } };
export const clientInfo = { name: "lango-interop", version: "1" };

export function say(message: unknown): void {
  console.log(JSON.stringify(message));
}

/** Makes each call read from standard input. Any error but an HTTP one ends the process. */
export async function relay(
  callTool: (call: Call) => Promise<unknown>,
  asHttpFailure: (error: unknown) => HttpFailure | undefined,
): Promise<void> {
  for await (const line of createInterface({ input: process.stdin })) {
    try {
      say({ result: await callTool(JSON.parse(line)) });
    } catch (error) {
      const failure = asHttpFailure(error);
      if (!failure) throw error;
      say({ status: failure.status, error: JSON.parse(failure.body).error });
    }
  }
}
