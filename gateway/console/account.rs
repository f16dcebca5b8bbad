//! A person's own page: their proof for approvals, and the clients that they have connected.

use maud::{Markup, PreEscaped, html};
use qrcode::QrCode;
use qrcode::render::svg;

use super::layout::{Page, page};
use super::parts::{code_input, facts, pin_input, table, text, time};
use super::sign_in;
use super::visit::Visit;
use crate::api::Reply;
use crate::auth::ProofMethod;
use crate::oauth::grants::Grant;
use crate::people::{Authenticator, NewFactor, add_factor};
use crate::reason::Code;

async fn own_grants(visit: &Visit) -> Reply<Vec<Grant>> {
    let mut grants = visit.context().transact(|_, tx, now| Grant::all_standing(tx, now)).await?;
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
        @if visit.desk.acts_on_payments() { h2 { "Proof for approvals" } (proof(&visit)) }
        @if person.id.issuer().is_none() {
            h2 { "Your clients" }
            p.hint { "To connect an MCP client, give it this URL: " code { (context.public_url) } }
            @let rows = own_grants(&visit).await?.into_iter().map(row);
            (table(["Client", "Scopes", "Since", "Access"], rows, "You have connected none."))
        }
    };
    page(&visit, "Account", content).await
}

fn proof(visit: &Visit) -> Markup {
    let (rules, now) = (&visit.context().proof_rules, visit.context().clock.now());
    html! {
        @if let Some(factor) = visit.signed_in.person.factors(rules).first() {
            p.alert.good { "Your " (factor) " is set up. To change it, ask an administrator for a reset." }
        } @else if rules.proof == [ProofMethod::SignIn] {
            p.hint { "Approving takes a recent sign-in, and nothing else." }
        } @else if !visit.signed_in.may_set_up_proof(now) {
            p { a href=(sign_in::then_to(visit.here())) { "Sign in again" } " to set up your proof." }
        } @else {
            p.hint {
                @if rules.takes(ProofMethod::SignIn) { "With this, you need not sign in again to approve." }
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
        _ => {
            let grant = own_grants(visit).await?.into_iter().find(|grant| grant.id.to_string() == visit.field("id"));
            let grant = grant.ok_or_else(|| Code::NotFound.because("You have connected no such client."))?;
            return Ok(visit
                .context()
                .transact(move |_, tx, now| grant.revoke(tx, &grant.agent, "by its person", now))
                .await?);
        }
    };
    add_factor(visit.context(), &visit.signed_in, factor).await
}
