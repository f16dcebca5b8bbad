// People, each in their own profile of one headless Chromium.

import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { once } from "node:events";
import type { TestContext } from "node:test";
import { type CDPSession, chromium, type Page } from "playwright-core";
import { type Gateway, printed } from "./gateway.js";

export const PASSWORD = "correct horse battery";
export const DESKTOP = { width: 1280, height: 800 };
export const PHONE = { width: 360, height: 740 };

/** Gives a way to open a new person's window. The test fails if any page's script or policy complains. */
export async function launch(t: TestContext): Promise<(viewport?: typeof PHONE) => Promise<Page>> {
  const browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args: ["--disable-quic"] });
  const complaints: string[] = [];
  t.after(async () => {
    await browser.close();
    assert.deepEqual(complaints, []);
  });
  return async (viewport = DESKTOP) => {
    const page = await (await browser.newContext({ viewport })).newPage();
    page.setDefaultTimeout(60_000);
    page.on("pageerror", (error) => complaints.push(error.message));
    page.on(
      "console",
      (message) => message.text().includes("Content Security Policy") && complaints.push(message.text()),
    );
    return page;
  };
}

export async function press(page: Page, name: string | RegExp): Promise<void> {
  await page.getByRole("button", { name }).click();
}

export async function enrol(page: Page, link: string): Promise<Page> {
  await page.goto(link);
  await page.getByLabel("Password", { exact: true }).fill(PASSWORD);
  await page.getByLabel("Password again").fill(PASSWORD);
  await press(page, "Continue");
  await page.getByRole("navigation").waitFor();
  return page;
}

export async function signIn(page: Page, name: string): Promise<void> {
  await page.getByLabel("Name").fill(name);
  await page.getByLabel("Password").fill(PASSWORD);
  await press(page, "Sign in");
}

/** Runs `lango login`. `reach` gets from its link to the consent page. */
export async function login(gateway: Gateway, page: Page, reach = async () => {}): Promise<void> {
  const command = gateway.spawn("login");
  const ended = once(command, "exit");
  await page.goto(await printed(command, /(http\S+)\n/));
  await reach();
  await press(page, "I typed it");
  await page.getByText("Go back to the terminal").waitFor();
  assert.deepEqual(await ended, [0, null]);
}

/** RFC 6238, as an authenticator app does it, `ahead` steps from now. */
export function totp(seed: string, ahead = 0): string {
  const bits = Array.from(seed, (it) => "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567".indexOf(it).toString(2).padStart(5, "0"));
  const key = Buffer.from((bits.join("").match(/.{8}/g) ?? []).map((byte) => Number.parseInt(byte, 2)));
  const step = Buffer.alloc(8);
  step.writeBigUInt64BE(BigInt(Math.floor(Date.now() / 30_000) + ahead));
  const mac = createHmac("sha1", key).update(step).digest();
  return String((mac.readUInt32BE(mac[19] & 15) & 0x7fffffff) % 1_000_000).padStart(6, "0");
}

/** Chromium's virtual authenticator. */
class Authenticator {
  private authenticatorId = "";

  constructor(
    private readonly devtools: CDPSession,
    private readonly transport: "internal" | "usb",
  ) {}

  async plugIn(): Promise<this> {
    const abilities = { hasResidentKey: true, hasUserVerification: true, isUserVerified: true };
    const options = { protocol: "ctap2", transport: this.transport, ...abilities } as const;
    this.authenticatorId = (await this.devtools.send("WebAuthn.addVirtualAuthenticator", { options })).authenticatorId;
    return this;
  }

  /** Gives a way to plug it in again, with its passkeys. */
  async unplug(): Promise<() => Promise<void>> {
    const { authenticatorId } = this;
    const { credentials } = await this.devtools.send("WebAuthn.getCredentials", { authenticatorId });
    await this.devtools.send("WebAuthn.removeVirtualAuthenticator", { authenticatorId });
    return async () => {
      const { authenticatorId } = await this.plugIn();
      for (const credential of credentials)
        await this.devtools.send("WebAuthn.addCredential", { authenticatorId, credential });
    };
  }

  another(): Promise<Authenticator> {
    return new Authenticator(this.devtools, this.transport).plugIn();
  }

  async verifies(isUserVerified: boolean): Promise<void> {
    await this.devtools.send("WebAuthn.setUserVerified", { authenticatorId: this.authenticatorId, isUserVerified });
  }
}

export async function plugIn(page: Page, transport: "internal" | "usb" = "internal"): Promise<Authenticator> {
  const devtools = await page.context().newCDPSession(page);
  await devtools.send("WebAuthn.enable");
  return new Authenticator(devtools, transport).plugIn();
}

/** A passkey needs a domain name, so the page must be at `localhost`. */
export async function addPasskey(page: Page, label = "My phone"): Promise<void> {
  await page.goto(new URL("/console/account", page.url()).href);
  await page.getByLabel("A name for it").fill(label);
  await press(page, "Add a passkey");
  await page.getByRole("cell", { name: label }).waitFor();
}
