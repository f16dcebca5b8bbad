// The official TypeScript clients, as an application would use them.

import assert from "node:assert/strict";
import type { TestContext } from "node:test";
import * as v2 from "@modelcontextprotocol/client";
import { UnauthorizedError as UnauthorizedError1 } from "@modelcontextprotocol/sdk/client/auth.js";
import { Client as Client1 } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport as Transport1 } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import type { Page } from "playwright-core";
import { serve } from "./gateway.js";

type Decision = { id: string; state: string; replayed: boolean };
export type Agent = (
  name: string,
  values: Record<string, unknown>,
) => Promise<Decision & { data: Record<string, string> }>;
type Caller = {
  callTool(call: { name: string; arguments: Record<string, unknown> }): Promise<Record<string, unknown>>;
};

const INFO = { name: "lango-browser-tests", version: "1" };

function agent(t: TestContext, client: Caller & { close(): Promise<void> }): Agent {
  t.after(() => client.close());
  return async (name, values) => {
    const result = await client.callTool({ name, arguments: values });
    const decision = (result._meta as Record<string, Decision>)["lango/decision"];
    return { ...decision, data: result.structuredContent as Record<string, string> };
  };
}

/** All that an application gives the SDK: somewhere to keep things, and a way to open a browser. */
export class Application {
  private readonly kept: { client?: never; tokens?: v2.OAuthTokens; verifier?: string; discovery?: never } = {};
  private readonly query = { arrived: (_: URLSearchParams) => {} };
  readonly returned = new Promise<URLSearchParams>((resolve) => Object.assign(this.query, { arrived: resolve }));
  redirectUrl = "";

  private constructor(private readonly page: Page) {}

  /** With `isPublished` its id is the address of its metadata, and it does not register. */
  static async start(t: TestContext, page: Page, isPublished = false): Promise<Application> {
    const application = new Application(page);
    const origin = await serve(t, (request, response) => {
      const url = new URL(request.url ?? "", origin);
      assert.equal(request.headers.cookie, undefined, "the console's cookie reached a client");
      if (url.pathname === "/back") application.query.arrived(url.searchParams);
      response.end(JSON.stringify({ client_id: url.href, ...application.clientMetadata }));
    });
    application.redirectUrl = `${origin}/back`;
    if (isPublished) application.saveClientInformation({ client_id: `${origin}/client.json` });
    return application;
  }

  get clientMetadata() {
    return { client_name: "Invoice assistant", redirect_uris: [this.redirectUrl] };
  }

  state = () => "a-state";
  clientInformation = () => this.kept.client;
  saveClientInformation = (client: unknown) => void Object.assign(this.kept, { client });
  discoveryState = () => this.kept.discovery;
  saveDiscoveryState = (discovery: unknown) => void Object.assign(this.kept, { discovery });
  tokens = () => this.kept.tokens;
  saveTokens = (tokens: v2.OAuthTokens) => void Object.assign(this.kept, { tokens });
  codeVerifier = () => this.kept.verifier ?? "";
  saveCodeVerifier = (verifier: string) => void Object.assign(this.kept, { verifier });
  redirectToAuthorization = async (url: URL) => void (await this.page.goto(url.href));
}

/** Connects knowing only the URL. `consent` is what the person does in the browser that the client opens. */
export type Connect = (
  t: TestContext,
  url: URL,
  application: Application,
  consent: () => Promise<void>,
) => Promise<Agent>;

export const connect2: Connect = async (t, url, authProvider, consent) => {
  const client = () => new v2.Client(INFO, { versionNegotiation: { mode: "auto" } });
  const transport = () => new v2.StreamableHTTPClientTransport(url, { authProvider });
  const [first, signedIn] = [transport(), client()];
  await assert.rejects(client().connect(first), v2.UnauthorizedError);
  await consent();
  await first.finishAuth(await authProvider.returned);
  await signedIn.connect(transport());
  return agent(t, signedIn);
};

export const connect1: Connect = async (t, url, authProvider, consent) => {
  const [first, signedIn] = [new Transport1(url, { authProvider }), new Client1(INFO)];
  await assert.rejects(new Client1(INFO).connect(first), UnauthorizedError1);
  await consent();
  await first.finishAuth((await authProvider.returned).get("code") ?? "");
  await signedIn.connect(new Transport1(url, { authProvider }));
  return agent(t, signedIn);
};

export async function connectWith(
  t: TestContext,
  url: URL,
  options: v2.StreamableHTTPClientTransportOptions,
): Promise<Agent> {
  const client = new v2.Client(INFO);
  await client.connect(new v2.StreamableHTTPClientTransport(url, options));
  return agent(t, client);
}

export function bearing(token: string): v2.StreamableHTTPClientTransportOptions {
  return { requestInit: { headers: { Authorization: `Bearer ${token}` } } };
}
