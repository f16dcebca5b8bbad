//! The account page: second-factor setup, the password, account requests awaiting approval, and
//! connected clients.

use axum::response::{IntoResponse, Redirect};
use maud::{Markup, PreEscaped, html};
use qrcode::QrCode;
use qrcode::render::svg;

use super::layout::{Page, page};
use super::parts::{self, code_input, facts, pin_input, table, text, time};
use super::request::AuthenticatedRequest;
use super::{passkeys, sign_in};
use crate::identity::oauth::grants::Grant;
use crate::identity::people::passkeys::site;
use crate::identity::people::requests::AccountChange;
use crate::identity::people::{Authenticator, NewFactor, add_factor, password};
use crate::model::proof::ProofMethod;
use crate::model::reason::Code;
use crate::server::api::views::{AccountRequestView, Nothing, Proved};
use crate::server::api::{ACCOUNT_REQUESTS, APPROVE_ACCOUNT, DENY_ACCOUNT, Reply};

async fn own_grants(request: &AuthenticatedRequest) -> Reply<Vec<Grant>> {
    let mut grants = request
        .app()
        .ledger
        .read(|_, tx, now| Grant::all_active(tx, now))
        .await?;
    grants.retain(|grant| grant.agent == request.admin.person.id);
    Ok(grants)
}

pub async fn show(request: AuthenticatedRequest) -> Page {
    let (person, app) = (&request.signed_in.person, request.app());
    let wording = |scopes: Vec<&str>| text(scopes.join(" "));
    let row = |grant: Grant| {
        let disconnect = html! { input type="hidden" name="id" value=(grant.id); button.danger { "Disconnect" } };
        let scopes = wording(grant.scopes.iter().map(String::as_str).collect());
        [
            text(&grant.client_name),
            scopes,
            time(&request, grant.created_at),
            request.form("disconnect", disconnect),
        ]
    };
    let content = html! {
        @if request.parameter("changed") == "password" && request.refusal.is_none() {
            p.alert.good role="status" { "Your password is changed, and your other sign-ins have ended." }
        }
        section {
            @let scopes = wording(person.scopes.iter().map(String::as_str).collect());
            (facts([("Name", Some(request.name(&person.id))), ("Scopes", Some(scopes))]))
            form method="post" action="/console/sign-out" { (request.form_token()) button { "Sign out" } }
        }
        @if request.admin.may(&APPROVE_ACCOUNT) {
            @let requests = request.admin.perform(&ACCOUNT_REQUESTS, "", Nothing {}).await?;
            @if !requests.is_empty() { h2 { "Accounts that wait for a second person" } }
            @for change in &requests { (account_request(&request, change)) }
        }
        @if request.admin.acts_on_payments() {
            h2 { "Proof for approvals" } (proof(&request))
        } @else if person.has_password() && site(&app.identity).is_ok() {
            h2 { "Passkeys" }
            @if person.passkeys.is_empty() { section { (passkeys::addition(&request)) } } @else { (passkeys::list(&request)) }
        }
        @if person.has_password() { h2 { "Signing in" } (password_form(&request)) }
        @if person.id.issuer().is_none() {
            h2 { "Your clients" }
            p.hint { "To connect an MCP client, give it this URL: " code { (app.identity.public_url) } }
            @let rows = own_grants(&request).await?.into_iter().map(row);
            (table(["Client", "Scopes", "Since", "Access"], rows, "You have connected none."))
        }
    };
    page(&request, "Account", content).await
}

fn account_request(request: &AuthenticatedRequest, change: &AccountRequestView) -> Markup {
    let id = html! { input type="hidden" name="id" value=(change.id); };
    let name = text(&change.name);
    html! {
        section {
            h3 { @match change.change { AccountChange::Add => "Add ", AccountChange::Reset => "Reset " } (name) }
            (facts([
                ("Asked by", Some(request.name(&change.by))),
                ("Asked", Some(time(request, change.created_at))),
                ("Scopes", Some(text(Vec::from_iter(change.scopes.iter().map(String::as_str)).join(" ")))),
            ]))
            @if change.by == request.admin.person.id {
                p { "You asked for this, so someone else must approve it." }
            } @else {
                p.hint { "Whoever has its link can act as " (name) ". Afterwards, ask " (name) " whether they could sign in." }
                (request.form("approve_account", html! { (id) (parts::proof(request, true)) button.primary { "Approve" } }))
            }
            (request.form("deny_account", html! { (id) button.danger { "Deny" } }))
        }
    }
}

fn proof(request: &AuthenticatedRequest) -> Markup {
    let rules = &request.app().identity.proof_rules;
    let now = request.app().ledger.clock.now();
    html! {
        @let factors = request.signed_in.person.factors(rules);
        @if factors.contains(&ProofMethod::Passkey) {
            (passkeys::list(request))
        } @else if let Some(factor) = factors.first() {
            p.alert.good { "Your " (factor) " is set up. To change it, ask an administrator for a reset." }
        } @else if rules.proof == [ProofMethod::SignIn] {
            p.hint { "Approving takes a recent sign-in, and nothing else." }
        } @else if !request.signed_in.may_set_up_proof(now) {
            p { a href=(sign_in::url_returning_to(request.current_url())) { "Sign in again" } " to set up your proof." }
        } @else {
            p.hint {
                @if rules.takes(ProofMethod::SignIn) { "Once this is set up, approving asks for it instead of a recent sign-in." }
                @else { "You cannot approve until you have set this up." }
            }
            div.cards {
                @if site(&request.app().identity).is_ok() {
                    section { h3 { "A passkey" } (passkeys::addition(request)) }
                }
                @if rules.takes(ProofMethod::Totp) {
                    section { h3 { "An authenticator app" } (request.form("totp", authenticator(request))) }
                }
                @if rules.takes(ProofMethod::Pin) {
                    section {
                        h3 { "A PIN" }
                        (request.form("pin", html! {
                            (pin_input("6 to 12 digits, used nowhere else", "pin", true))
                            (pin_input("PIN again", "again", true))
                            button.primary { "Use this PIN" }
                        }))
                    }
                }
            }
        }
    }
}

fn password_form(request: &AuthenticatedRequest) -> Markup {
    let (person, rules) = (
        &request.signed_in.person,
        &request.app().identity.proof_rules,
    );
    let inside = html! {
        input value=(person.id) autocomplete="username" data-once hidden;
        div.fields {
            label { "Present password" input name="old" type="password" autocomplete="current-password" required; }
            (sign_in::new_password_inputs("New password", false))
        }
        @if !person.factors(rules).is_empty() { (parts::proof(request, true)) }
        button.primary { "Change it" }
    };
    html! {
        section {
            details open[request.field("action") == "password"] {
                summary { "Change your password" }
                (request.form("password", inside))
            }
        }
    }
}

fn authenticator(request: &AuthenticatedRequest) -> Markup {
    // After a mistyped code, the app still has the seed that it scanned.
    let authenticator = request
        .filled("seed")
        .filter(|_| request.refusal.is_some())
        .map(|seed| Authenticator::with_seed(seed.to_owned()));
    let authenticator = authenticator.unwrap_or_else(Authenticator::generate);
    let url = authenticator
        .url(&request.admin.person.id)
        .unwrap_or_default();
    let picture = QrCode::new(&url)
        .map(|code| code.render::<svg::Color>().min_dimensions(180, 180).build())
        .unwrap_or_default();
    html! {
        div.qr role="img" aria-label="QR code of the key" {
            (PreEscaped(picture.find("<svg").map_or("", |start| &picture[start..])))
        }
        p.hint {
            "Scan this, " a href=(url) { "open it on this phone" } ", or type the key "
            code #seed { (authenticator.seed) }
        }
        input type="hidden" name="seed" value=(authenticator.seed);
        (code_input("The code that the app then shows", true))
        button.primary { "Use this app" }
    }
}

pub async fn act(request: AuthenticatedRequest) -> Page {
    let outcome = change(&request).await;
    if outcome.is_ok() && request.field("action") == "password" {
        return Ok(Redirect::to("/console/account?changed=password").into_response());
    }
    request.then(outcome, show).await
}

async fn change(request: &AuthenticatedRequest) -> Reply<()> {
    let factor = match request.field("action") {
        "totp" => NewFactor::Authenticator {
            seed: request.field("seed").to_owned(),
            code: request.secret("totp"),
        },
        "pin" if request.field("pin") == request.field("again") => {
            NewFactor::Pin(request.field("pin").into())
        }
        "pin" => return Err(Code::InvalidRequest.because("The two PINs differ.")),
        "add_passkey" => return passkeys::add(request).await,
        "remove_passkey" => return passkeys::remove(request).await,
        "password" => {
            let (old, new) = (request.secret("old"), sign_in::new_password(request)?);
            let (identity, proof) = (&request.app().identity, request.offered());
            return password::change(identity, &request.signed_in, old, new, proof).await;
        }
        "approve_account" => {
            let proved = Proved {
                proof: request.offered(),
            };
            return request
                .admin
                .perform(&APPROVE_ACCOUNT, request.field("id"), proved)
                .await
                .map(drop);
        }
        "deny_account" => {
            return request
                .admin
                .perform(&DENY_ACCOUNT, request.field("id"), Nothing {})
                .await
                .map(drop);
        }
        _ => {
            let grant = own_grants(request)
                .await?
                .into_iter()
                .find(|grant| grant.id.to_string() == request.field("id"));
            // After a double submission the grant is already revoked, which is not an error.
            let Some(grant) = grant else { return Ok(()) };
            return Ok(request
                .app()
                .ledger
                .transact(move |_, tx, now| grant.revoke(tx, &grant.agent, "by its person", now))
                .await?);
        }
    };
    add_factor(&request.app().identity, &request.signed_in, factor).await
}
