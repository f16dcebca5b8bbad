// Keeps each element marked `data-live` as the server would now draw it. Every page works without this.

const EVERY_MS = 3000;
const PATIENCE_MS = 20000;
const PAUSE_MS = 2000;

/** What the server last drew, by id. An element is replaced only when that changes, so typing survives. */
const drawn = new Map(Array.from(document.querySelectorAll("[data-live]"), (it) => [it.id, it.outerHTML]));
let tag = "";
let submittedAt = -PATIENCE_MS;
document.addEventListener("submit", () => {
  submittedAt = performance.now();
});

// Over plain http the cookie goes to every port of this host, but local storage does not. A sign-in whose form
// carried this key takes no later form without it.
document.addEventListener("formdata", (event) => {
  if (location.protocol !== "http:" || !(event.target instanceof HTMLFormElement) || event.target.method !== "post")
    return;
  const key = localStorage.getItem("origin_key") ?? crypto.getRandomValues(new Uint32Array(8)).join("-");
  localStorage.setItem("origin_key", key);
  event.formData.set("origin_key", key);
});

/** What a form would do: its hidden fields name the act and its object. @param {HTMLFormElement | null} form */
function purpose(form) {
  return Array.from(form?.querySelectorAll("input[type=hidden]") ?? [], (it) => it.getAttribute("value")).join();
}

/** The same for an element and its successor. @param {Element | null} it */
function identity(it) {
  if (!(it instanceof HTMLInputElement)) return it?.getAttribute("href");
  return [purpose(it.form), it.name, it.type === "checkbox" || it.type === "radio" ? it.value : ""].join();
}

/** A button that is about to be pressed must not come to mean something else. @param {Element} old @param {Element} fresh */
function guard(old, fresh) {
  const before = Array.from(old.querySelectorAll("form"), purpose);
  const forms = Array.from(fresh.querySelectorAll("form"));
  const changed = forms.filter((form, place) => place < before.length && before[place] !== purpose(form));
  const notice = { className: "alert warn", role: "alert", textContent: "This has just changed. Check it again." };
  changed[0]?.before(Object.assign(document.createElement("p"), notice));
  for (const form of changed) {
    form.inert = true;
    setTimeout(() => form.removeAttribute("inert"), PAUSE_MS);
  }
}

/** @param {Element} old @param {Element} fresh */
function replace(old, fresh) {
  const focused = old.contains(document.activeElement) && identity(document.activeElement);
  const typed = new Map(Array.from(old.querySelectorAll("input"), (it) => [identity(it), it]));
  for (const input of fresh.querySelectorAll("input")) {
    const twin = typed.get(identity(input));
    if (twin) Object.assign(input, { value: twin.value, checked: twin.checked });
  }
  const opened = Array.from(old.querySelectorAll("details[open] > summary"), (it) => it.textContent);
  for (const summary of fresh.querySelectorAll("summary")) {
    if (opened.includes(summary.textContent)) summary.parentElement?.setAttribute("open", "");
  }
  guard(old, fresh);
  old.replaceWith(fresh);
  // Never onto a button: it may now mean something else.
  const same = Array.from(fresh.querySelectorAll("a, input")).find((it) => identity(it) === focused);
  if (same instanceof HTMLElement) same.focus({ preventScroll: true });
}

async function refresh() {
  const response = await fetch(location.href, {
    headers: { "If-None-Match": tag },
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  if (response.status === 304) return;
  // Leaving the page would cancel a form that is on its way, along with the reply that says what became of it.
  if (response.redirected && performance.now() - submittedAt < PATIENCE_MS) return;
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
