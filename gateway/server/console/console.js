// Polls the page, and replaces each `data-live` element that has changed. Every page works without
// this script.

const POLL_INTERVAL_MS = 3000;
const TIMEOUT_MS = 20000;
const PAUSE_MS = 2000;

/** The server's last HTML for each live element, by id. An element is replaced only when its HTML changes. */
const rendered = new Map(Array.from(document.querySelectorAll("[data-live]"), (live) => [live.id, live.outerHTML]));
let etag = "";
let submittedAt = -TIMEOUT_MS;
document.addEventListener("submit", () => {
  submittedAt = performance.now();
});

// Over plain http the session cookie goes to every port of this host, but local storage is per
// origin. A session whose sign-in form carried this key rejects any later form without it.
document.addEventListener("formdata", (event) => {
  if (location.protocol !== "http:" || !(event.target instanceof HTMLFormElement) || event.target.method !== "post")
    return;
  const key = localStorage.getItem("origin_key") ?? crypto.getRandomValues(new Uint32Array(8)).join("-");
  localStorage.setItem("origin_key", key);
  event.formData.set("origin_key", key);
});

// A checkbox with `data-all` sets every checkbox of that name in its form. It is hidden without this script.
for (const all of document.querySelectorAll("input[data-all]")) all.closest("label")?.removeAttribute("hidden");
document.addEventListener("change", ({ target: all }) => {
  if (all instanceof HTMLInputElement && all.dataset.all) {
    for (const box of all.form?.querySelectorAll("input") ?? []) {
      if (box.name === all.dataset.all) box.checked = all.checked;
    }
  }
  showSelection();
});
window.addEventListener("pageshow", showSelection);

/** @param {bigint} minor @param {number} decimals */
function formatAmount(minor, decimals) {
  const scale = 10n ** BigInt(decimals);
  const fraction = minor % scale === 0n ? "" : `.${String(minor % scale).padStart(decimals, "0")}`;
  return (minor / scale).toLocaleString("en-US") + fraction;
}

/** Counts and adds up the calls that are ticked in the queue. */
function showSelection() {
  const output = document.getElementById("selected");
  if (!(output instanceof HTMLOutputElement)) return;
  const ticked = Array.from(output.form?.querySelectorAll("input") ?? []).filter(
    (it) => it.name === "id" && it.checked,
  );
  /** @type {Map<string, { minor: bigint, decimals: number }>} */
  const sums = new Map();
  for (const { dataset } of ticked) {
    if (!dataset.unit || !dataset.minor) continue;
    const minor = (sums.get(dataset.unit)?.minor ?? 0n) + BigInt(dataset.minor);
    sums.set(dataset.unit, { minor, decimals: Number(dataset.decimals) });
  }
  const totals = Array.from(sums, ([unit, { minor, decimals }]) => `${formatAmount(minor, decimals)} ${unit}`);
  output.value = ticked.length === 0 ? output.defaultValue : [`${ticked.length} selected`, ...totals].join(" · ");
}

/** Identifies a form by its hidden fields: its action and target. @param {HTMLFormElement | null} form */
function formKey(form) {
  return Array.from(form?.querySelectorAll("input[type=hidden]") ?? [], (input) => input.getAttribute("value")).join();
}

/** A key that matches a link or input across refreshes. @param {Element | null} element */
function elementKey(element) {
  if (!(element instanceof HTMLInputElement)) return element?.getAttribute("href");
  return [
    formKey(element.form),
    element.name,
    element.type === "checkbox" || element.type === "radio" ? element.value : "",
  ].join();
}

/** Briefly disables a form whose action changed under the pointer. @param {Element} old @param {Element} fresh */
function pauseChangedForms(old, fresh) {
  const before = Array.from(old.querySelectorAll("form"), formKey);
  const forms = Array.from(fresh.querySelectorAll("form"));
  const changed = forms.filter((form, index) => index < before.length && before[index] !== formKey(form));
  const notice = { className: "alert warn", role: "alert", textContent: "This has just changed. Check it again." };
  changed[0]?.before(Object.assign(document.createElement("p"), notice));
  for (const form of changed) {
    form.inert = true;
    setTimeout(() => form.removeAttribute("inert"), PAUSE_MS);
  }
}

/** @param {Element} old @param {Element} fresh */
function replace(old, fresh) {
  const focused = old.contains(document.activeElement) && elementKey(document.activeElement);
  const typed = new Map(Array.from(old.querySelectorAll("input"), (input) => [elementKey(input), input]));
  for (const input of fresh.querySelectorAll("input")) {
    const previous = typed.get(elementKey(input));
    if (previous) Object.assign(input, { value: previous.value, checked: previous.checked });
  }
  const opened = Array.from(old.querySelectorAll("details[open] > summary"), (summary) => summary.textContent);
  for (const summary of fresh.querySelectorAll("summary")) {
    if (opened.includes(summary.textContent)) summary.parentElement?.setAttribute("open", "");
  }
  pauseChangedForms(old, fresh);
  old.replaceWith(fresh);
  // Restore focus to a link or an input, but never to a button, whose action may have changed.
  const same = Array.from(fresh.querySelectorAll("a, input")).find((element) => elementKey(element) === focused);
  if (same instanceof HTMLElement) same.focus({ preventScroll: true });
}

async function refresh() {
  const response = await fetch(location.href, {
    headers: { "If-None-Match": etag },
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (response.status === 304) return;
  // Navigating to the sign-in page would cancel a form submission in flight, and lose its response.
  if (response.redirected && performance.now() - submittedAt < TIMEOUT_MS) return;
  if (response.redirected) return location.assign(response.url);
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  etag = response.headers.get("ETag") ?? "";
  for (const [id, html] of rendered) {
    const [old, fresh] = [document, page].map((root) => root.getElementById(id));
    if (!old || !fresh || fresh.outerHTML === html) continue;
    if (old.querySelector("[aria-busy]")) {
      etag = "";
      continue;
    }
    rendered.set(id, fresh.outerHTML);
    replace(old, fresh);
  }
  showSelection();
}

async function poll() {
  if (!document.hidden) {
    const isCurrent = await refresh().then(
      () => true,
      () => false,
    );
    document.getElementById("offline")?.toggleAttribute("hidden", isCurrent);
  }
  setTimeout(poll, POLL_INTERVAL_MS);
}

if (rendered.size > 0) setTimeout(poll, POLL_INTERVAL_MS);
