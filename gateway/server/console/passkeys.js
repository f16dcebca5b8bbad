// Runs the WebAuthn ceremonies of a form before it is sent. Each `data-passkey` element in the form
// names one, and the answer goes into the field of its `data-field`. A proof is for the form's
// `digest` fields, and for the `data-signed` of its hidden and ticked inputs.

/** The answers that go with the form's next submission. @type {WeakMap<HTMLFormElement, URLSearchParams>} */
const passkeyAnswers = new WeakMap();

/** @param {HTMLFormElement} form @param {string} purpose @param {URLSearchParams} earlier */
async function fetchChallenge(form, purpose, earlier) {
  const [fields, body] = [new FormData(form), new URLSearchParams(earlier)];
  body.set("purpose", purpose);
  for (const name of ["form_token", "origin_key"]) body.set(name, String(fields.get(name) ?? ""));
  for (const digest of fields.getAll("digest")) body.append("approves", String(digest));
  for (const input of form.elements) {
    if (input instanceof HTMLInputElement && input.dataset.signed && (input.checked || input.type === "hidden"))
      body.append("approves", input.dataset.signed);
  }
  const response = await fetch("/console/passkey", { method: "POST", body });
  const challenge = await response.json().catch(() => ({ error: "Load the page again." }));
  if (challenge.error) throw new Error(challenge.error);
  return challenge;
}

/** @param {HTMLFormElement} form @param {HTMLElement} prompt @param {URLSearchParams} answers */
async function runCeremony(form, prompt, answers) {
  const { passkey: purpose = "", field = "", origin } = prompt.dataset;
  if (!origin) throw new Error("This gateway does not take passkeys.");
  if (origin !== location.origin) throw new Error("Passkeys do not work at this address.", { cause: new URL(origin) });
  if (!window.PublicKeyCredential?.parseRequestOptionsFromJSON) throw new Error("This browser has no passkeys.");
  const { nonce, approves, options } = await fetchChallenge(form, purpose, answers);
  const credential = await (purpose === "enrol"
    ? navigator.credentials.create({ publicKey: PublicKeyCredential.parseCreationOptionsFromJSON(options) })
    : navigator.credentials.get({ publicKey: PublicKeyCredential.parseRequestOptionsFromJSON(options) }));
  answers.set(field, JSON.stringify({ nonce, approves, credential }));
}

/** @param {HTMLFormElement} form @param {unknown} error */
function showPasskeyError(form, error) {
  const { name, message, cause } = error instanceof Error ? error : new Error(String(error));
  const causes = new Map([
    ["NotAllowedError", "No passkey answered."],
    ["InvalidStateError", "That device has a passkey of yours already."],
  ]);
  const textContent = `Nothing was done. ${causes.get(name) ?? message}`;
  const alert = { className: "alert bad passkey-error", role: "alert", textContent };
  const notice = Object.assign(document.createElement("p"), alert);
  if (cause instanceof URL) {
    const link = { href: cause.origin + location.pathname + location.search, textContent: `Go on at ${cause.host}` };
    notice.append(" ", Object.assign(document.createElement("a"), link));
  }
  form.querySelector("[data-passkey]")?.before(notice);
}

document.addEventListener("submit", async (event) => {
  const { target: form, submitter } = event;
  if (!(form instanceof HTMLFormElement) || passkeyAnswers.has(form) || submitter?.hasAttribute("formnovalidate"))
    return;
  const prompts = Array.from(form.querySelectorAll("[data-passkey]"));
  // A busy form is not sent twice, and live updates leave it alone.
  if (form.ariaBusy) return event.preventDefault();
  // The answer to such a form shows a secret once, and a second answer would take its place.
  if (form.querySelector("[data-once]")) form.ariaBusy = "true";
  if (prompts.length === 0) return;
  event.preventDefault();
  form.ariaBusy = "true";
  form.querySelector(".passkey-error")?.remove();
  try {
    const answers = new URLSearchParams();
    for (const prompt of prompts) if (prompt instanceof HTMLElement) await runCeremony(form, prompt, answers);
    if (!form.reportValidity()) throw new Error("The form has changed.");
    passkeyAnswers.set(form, answers);
    form.requestSubmit(submitter);
  } catch (error) {
    form.ariaBusy = null;
    showPasskeyError(form, error);
  } finally {
    passkeyAnswers.delete(form);
  }
});

document.addEventListener("formdata", ({ target, formData }) => {
  if (target instanceof HTMLFormElement)
    for (const [name, value] of passkeyAnswers.get(target) ?? []) formData.set(name, value);
});

// The browser may bring a page back as it was left, with its form still busy.
window.addEventListener("pageshow", () => {
  for (const form of document.querySelectorAll("form")) form.ariaBusy = null;
});
