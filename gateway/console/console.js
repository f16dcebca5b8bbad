// Keeps each element marked `data-live` as the server would now draw it. Every page works without this.

const EVERY_MS = 3000;
const PATIENCE_MS = 20000;

/** What the server last drew, by id. An element is replaced only when that changes, so typing survives. */
const drawn = new Map(Array.from(document.querySelectorAll("[data-live]"), (it) => [it.id, it.outerHTML]));
let tag = "";

/** @param {Element} old @param {Element} fresh */
function replace(old, fresh) {
  const hadFocus = old.contains(document.activeElement) ? document.activeElement : null;
  const [before, after] = [old, fresh].map((it) => Array.from(it.querySelectorAll("input:not([type=hidden])")));
  for (const input of after) {
    if (!(input instanceof HTMLInputElement)) continue;
    const isChoice = input.type === "checkbox" || input.type === "radio";
    const twin = before.find(
      (it) => it instanceof HTMLInputElement && it.name === input.name && (!isChoice || it.value === input.value),
    );
    if (twin instanceof HTMLInputElement) Object.assign(input, { value: twin.value, checked: twin.checked });
  }
  const opened = Array.from(old.querySelectorAll("details[open] > summary"), (it) => it.textContent);
  for (const summary of fresh.querySelectorAll("summary")) {
    if (opened.includes(summary.textContent)) summary.parentElement?.setAttribute("open", "");
  }
  old.replaceWith(fresh);
  // Never onto a button: it may now mean something else.
  const place = (/** @type {Element | null} */ it) => it?.getAttribute("href") ?? it?.getAttribute("name");
  const same = Array.from(fresh.querySelectorAll("a, input")).find((it) => place(it) === place(hadFocus));
  if (same instanceof HTMLElement) same.focus({ preventScroll: true });
}

async function refresh() {
  const response = await fetch(location.href, {
    headers: { "If-None-Match": tag },
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  if (response.status === 304) return;
  if (response.redirected) return location.assign(response.url);
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  tag = response.headers.get("ETag") ?? "";
  for (const [id, html] of drawn) {
    const [old, fresh] = [document, page].map((it) => it.getElementById(id));
    if (!old || !fresh || fresh.outerHTML === html) continue;
    drawn.set(id, fresh.outerHTML);
    replace(old, fresh);
  }
}

async function follow() {
  if (!document.hidden) {
    const isCurrent = await refresh().then(
      () => true,
      () => false,
    );
    document.getElementById("offline")?.toggleAttribute("hidden", isCurrent);
  }
  setTimeout(follow, EVERY_MS);
}

if (drawn.size > 0) setTimeout(follow, EVERY_MS);
