// Runs the real `lango` in a scratch folder.

import { type ChildProcess, execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { TestContext } from "node:test";
import { promisify } from "node:util";

const LANGO = process.env.LANGO_BIN ?? "LANGO_BIN is not set; run `tests/run browser`";

/** Serves on a free port of loopback until the test ends or `signal` is aborted, and gives its origin. */
export async function serve(t: TestContext, listener: RequestListener, signal?: AbortSignal): Promise<string> {
  const server = createServer(listener).listen(0, "127.0.0.1");
  await once(server, "listening");
  const close = () => server.close().closeAllConnections();
  t.after(close);
  signal?.addEventListener("abort", close);
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

/** Waits for a process to print something that matches, and gives the pattern's group. */
export function printed(child: ChildProcess, pattern: RegExp): Promise<string> {
  let output = "";
  return new Promise((resolve, reject) => {
    for (const stream of [child.stdout, child.stderr]) {
      stream?.on("data", (chunk) => {
        output += chunk;
        const found = pattern.exec(output);
        if (found) resolve(found[1]);
      });
    }
    child.on("exit", () => reject(new Error(`it ended without printing ${pattern}:\n${output}`)));
  });
}

export class Gateway {
  origin = "";
  private readonly children: ChildProcess[] = [];

  private constructor(readonly folder: string) {}

  static async prepare(t: TestContext): Promise<Gateway> {
    const gateway = new Gateway(await mkdtemp(join(tmpdir(), "lango-browser-")));
    t.after(async () => {
      await gateway.stop();
      await rm(gateway.folder, { recursive: true });
    });
    return gateway;
  }

  /** What `lango init` writes, with a larger budget `top` before it and `tables` after. */
  static async start(t: TestContext, tables = "", top = ""): Promise<Gateway> {
    const gateway = await Gateway.prepare(t);
    await gateway.run("init");
    const path = join(gateway.folder, "lango.toml");
    const starter = (await readFile(path, "utf8")).replace("50,000 KES", "250,000 KES");
    const listenOn = (address: string) =>
      writeFile(path, `${top}\n${starter.replace("127.0.0.1:8402", address)}\n${tables}`);
    await listenOn("127.0.0.1:0");
    gateway.origin = await printed(gateway.spawn("serve"), /listening on (\S+)\/mcp/);
    await listenOn(new URL(gateway.origin).host);
    return gateway;
  }

  /** Stops the gateway, edits its configuration, and serves again at the same address. */
  async restart(edit: (configuration: string) => string): Promise<void> {
    await this.stop();
    const path = join(this.folder, "lango.toml");
    await writeFile(path, edit(await readFile(path, "utf8")));
    await printed(this.spawn("serve"), /(listening) on/);
  }

  private async stop(): Promise<void> {
    const running = this.children.filter((child) => child.exitCode === null && child.signalCode === null);
    await Promise.all(running.map((child) => child.kill() && once(child, "exit")));
  }

  get url(): URL {
    return new URL("/mcp", this.origin);
  }

  spawn(...words: string[]): ChildProcess {
    const child = spawn(LANGO, words, this.options());
    this.children.push(child);
    return child;
  }

  async run(...words: string[]): Promise<string> {
    return (await promisify(execFile)(LANGO, words, this.options())).stdout.trim();
  }

  async json(...words: string[]) {
    return JSON.parse(await this.run(...words, "--json"));
  }

  private options() {
    return { cwd: this.folder, env: { PATH: process.env.PATH, XDG_STATE_HOME: join(this.folder, "state") } };
  }
}
