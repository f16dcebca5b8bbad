// Checks a page at both widths and in both colour schemes. SCREENSHOTS names a folder to keep pictures in.

import assert from "node:assert/strict";
import { join } from "node:path";
import axe from "axe-core";
import type { Page } from "playwright-core";
import { DESKTOP, PHONE } from "./people.js";

export async function inspect(page: Page, name: string): Promise<void> {
  const faults: string[] = [];
  await page.evaluate(axe.source);
  for (const [size, viewport, colorScheme] of [
    ["desktop", DESKTOP, "light"],
    ["phone", PHONE, "dark"],
  ] as const) {
    await page.setViewportSize(viewport);
    await page.emulateMedia({ colorScheme });
    const folder = process.env.SCREENSHOTS;
    if (folder) await page.screenshot({ path: join(folder, `${name}-${size}.png`), fullPage: true, caret: "initial" });
    const width: number = await page.evaluate("document.documentElement.scrollWidth");
    if (width > viewport.width) faults.push(`${name}, ${size}: it scrolls sideways`);
    const found: axe.AxeResults = await page.evaluate("axe.run({ preload: false })");
    faults.push(...found.violations.map((it) => `${name}, ${size}: ${it.id} at ${it.nodes[0].target}`));
  }
  assert.deepEqual(faults, []);
}
