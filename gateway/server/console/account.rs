//! A person's own page: their proof for approvals, the accounts that wait for their word, and their clients.

use maud::{Markup, PreEscaped, html};
use qrcode::QrCode;
use qrcode::render::svg;

use super::layout::{Page, page};
use super::parts::{self, code_input, facts, pin_input, table, text, time};
use super::request::Visit;
use super::sign_in;
use crate::identity::oauth::grants::Grant;
use crate::identity::people::requests::AccountChange;
use crate::identity::people::{Authenticator, NewFactor, add_factor};
use crate::model::proof::ProofMethod;
use crate::model::reason::Code;
use crate::server::api::views::{AccountRequestView, Nothing, Proved};
use crate::server::api::{ACCOUNT_REQUESTS, APPROVE_ACCOUNT, DENY_ACCOUNT, Reply};

async fn own_grants(visit: &Visit) -> Reply<Vec<Grant>> {
    let mut grants = visit.context().ledger.transact(|_, tx, now| Grant::all_standing(tx, now)).await?;
    grants.retain(|grant| grant.agent == visit.desk.person.id);
    Ok(grants)
}

pub async fn show(visit: Visit) -> Page {
    let (person, context) = (&visit.signed_in.person, visit.context());
    let words = |scopes: Vec<&str>| text(scopes.join(" "));
    let row = |grant: Grant| {
        let disconnect = html! { input type="hidden" name="id" value=(grant.id); button.danger { "Disconnect" } };
        let scopes = words(grant.scopes.iter().map(String::as_str).collect());
        [text(&grant.client_name), scopes, time(&visit, grant.created_at), visit.form("disconnect", disconnect)]
    };
    let content = html! {
        section {
            @let scopes = words(person.scopes.iter().map(String::as_str).collect());
            (facts([("Name", Some(text(&person.id))), ("Scopes", Some(scopes))]))
            form method="post" action="/console/sign-out" { (visit.form_token()) button { "Sign out" } }
        }
        @if visit.desk.may(&APPROVE_ACCOUNT) {
            @let requests = visit.desk.perform(&ACCOUNT_REQUESTS, "", Nothing {}).await?;
            @if !requests.is_empty() { h2 { "Accounts that wait for a second person" } }
            @for request in &requests { (account_request(&visit, request)) }
        }
        @if visit.desk.acts_on_payments() { h2 { "Proof for approvals" } (proof(&visit)) }
        @if person.id.issuer().is_none() {
            h2 { "Your clients" }
            p.hint { "To connect an MCP client, give it this URL: " code { (context.identity.public_url) } }
            @let rows = own_grants(&visit).await?.into_iter().map(row);
            (table(["Client", "Scopes", "Since", "Access"], rows, "You have connected none."))
        }
    };
    page(&visit, "Account", content).await
}

fn account_request(visit: &Visit, request: &AccountRequestView) -> Markup {
    let id = html! { input type="hidden" name="id" value=(request.id); };
    let name = text(&request.name);
    html! {
        section {
            h3 { @match request.change { AccountChange::Add => "Add ", AccountChange::Reset => "Reset " } (name) }
            (facts([
                ("Asked by", Some(text(&request.by))),
                ("Asked", Some(time(visit, request.created_at))),
                ("Scopes", Some(text(Vec::from_iter(request.scopes.iter().map(String::as_str)).join(" ")))),
            ]))
            @if request.by == visit.desk.person.id {
                p { "You asked for this, so someone else must approve it." }
            } @else {
                p.hint { "Whoever has its link can act as " (name) ". Afterwards, ask " (name) " whether they could sign in." }
                (visit.form("approve_account", html! { (id) (parts::proof(visit, true)) button.primary { "Approve" } }))
            }
            (visit.form("deny_account", html! { (id) button.danger { "Deny" } }))
        }
    }
}

fn proof(visit: &Visit) -> Markup {
    let (rules, now) = (&visit.context().identity.proof_rules, visit.context().ledger.clock.now());
    html! {
        @if let Some(factor) = visit.signed_in.person.factors(rules).first() {
            p.alert.good { "Your " (factor) " is set up. To change it, ask an administrator for a reset." }
        } @else if rules.proof == [ProofMethod::SignIn] {
            p.hint { "Approving takes a recent sign-in, and nothing else." }
        } @else if !visit.signed_in.may_set_up_proof(now) {
            p { a href=(sign_in::then_to(visit.here())) { "Sign in again" } " to set up your proof." }
        } @else {
            p.hint {
                @if rules.takes(ProofMethod::SignIn) { "Once this is set up, approving asks for it instead of a recent sign-in." }
                @else { "You cannot approve until you have set this up." }
            }
            div.cards {
                @if rules.takes(ProofMethod::Totp) {
                    section { h3 { "An authenticator app" } (visit.form("totp", authenticator(visit))) }
                }
                @if rules.takes(ProofMethod::Pin) {
                    section {
                        h3 { "A PIN" }
                        (visit.form("pin", html! {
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

fn authenticator(visit: &Visit) -> Markup {
    // After a mistyped code, the app still has the seed that it scanned.
    let authenticator =
        visit.filled("seed").filter(|_| visit.refusal.is_some()).map(|it| Authenticator::with_seed(it.to_owned()));
    let authenticator = authenticator.unwrap_or_else(Authenticator::generate);
    let url = authenticator.url(&visit.desk.person.id).unwrap_or_default();
    let picture =
        QrCode::new(&url).map(|code| code.render::<svg::Color>().min_dimensions(180, 180).build()).unwrap_or_default();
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

pub async fn act(visit: Visit) -> Page {
    let outcome = change(&visit).await;
    visit.then(outcome, show).await
}

async fn change(visit: &Visit) -> Reply<()> {
    let factor = match visit.field("action") {
        "totp" => NewFactor::Authenticator { seed: visit.field("seed").to_owned(), code: visit.secret("totp") },
        "pin" if visit.field("pin") == visit.field("again") => NewFactor::Pin(visit.field("pin").into()),
        "pin" => return Err(Code::InvalidRequest.because("The two PINs differ.")),
        "approve_account" => {
            let proved = Proved { proof: visit.offered() };
            return visit.desk.perform(&APPROVE_ACCOUNT, visit.field("id"), proved).await.map(drop);
        }
        "deny_account" => return visit.desk.perform(&DENY_ACCOUNT, visit.field("id"), Nothing {}).await.map(drop),
        _ => {
            let grant = own_grants(visit).await?.into_iter().find(|grant| grant.id.to_string() == visit.field("id"));
            // After a double tap it is already gone, and the page lists those that remain.
            let Some(grant) = grant else { return Ok(()) };
            return Ok(visit
                .context()
                .ledger.transact(move |_, tx, now| grant.revoke(tx, &grant.agent, "by its person", now))
                .await?);
        }
    };
    add_factor(&visit.context().identity, &visit.signed_in, factor).await
}
