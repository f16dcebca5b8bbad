//! The admin API. Each operation is declared once, in the table below, which drives its route, its
//! scope check, its OpenAPI entry and its use by the console.

mod accounts;
mod agents;
mod batches;
mod books;
mod calls;
mod controls;
mod erasure;
mod mandate_coverage;
pub mod nodes;
mod openapi;
mod operation;
mod payees;
mod search;
pub mod selection;
pub mod settlement;
pub mod shadow;
pub mod statements;
pub mod upload;
pub mod upstream_login;
pub mod views;

use axum::Router;
use futures_util::FutureExt;
use http::Method;

pub use erasure::Erasing;
use nodes::NodeView;
pub use openapi::openapi;
use operation::OperationTable;
pub use operation::{
    AdminContext, Download, MOST_CALLS_HEADER, Operation, Reply, invalid, status_of,
};
pub use payees::{PayeeCount, PayeeFile, PayeeImport};
use selection::{ApprovedMany, Selection};
use settlement::{SettledMany, SettlingMany};
use shadow::{ShadowQuery, ShadowView};
use statements::{Confirming, ItemQuery, StatementUpload, StatementView};
use upload::Upload;
use upstream_login::{LoginAnswer, LoginRequest, LoginStarted, LoginView};
use views::{
    Acceptance, AccountRequestView, AgentView, Approval, AuditPage, AuditQuery, BalanceView,
    CallQuery, CallView, CallbackView, ClientView, Denial, FreezeTarget, FreezeView, GrantView,
    MandateView, NewBatch, NewClient, NewMandate, NewPerson, Nothing, PaymentPage, PersonView,
    Proved, Reset, RowQuery, RowsView, Settling, Striking, TimelineEntry, TotalsView,
};

use super::App;
use super::http::Challenger;
use crate::base::current::Current;
use crate::ledger::Erased;
use crate::ledger::statements::{Item, Statement};
use crate::model::scope;
use crate::upstream::catalog::{Difference, UpstreamReport};

const ANYONE: &[&str] = &scope::PEOPLE;
const AUDITOR: &[&str] = &[scope::COMPLIANCE];
const DECIDE: &[&str] = &[scope::DECIDE];
const ADMIN: &[&str] = &[scope::ADMIN];
const DECIDE_OR_ADMIN: &[&str] = &[scope::DECIDE, scope::ADMIN];
const ADMIN_OR_AUDITOR: &[&str] = &[scope::ADMIN, scope::COMPLIANCE];

macro_rules! operations {
    ($(#[doc = $summary:literal] $name:ident: $method:ident $path:literal, $any_of:ident, $run:path, $input:ty => $output:ty;)*) => {
        $(
            #[doc = $summary]
            pub const $name: Operation<$input, $output> = Operation {
                name: stringify!($name),
                summary: $summary,
                method: Method::$method,
                path: concat!("/api", $path),
                any_of: $any_of,
                run: |admin, target, input| async move { $run(&admin, &target, input).await }.boxed(),
            };
        )*

        fn each_operation(table: &mut impl OperationTable) {
            $(table.add($name);)*
        }
    };
}

operations! {
    /// Lists the calls that wait for approval, newest first.
    HOLDS: GET "/holds", ANYONE, calls::holds, CallQuery => Vec<CallView>;
    /// Shows exactly what a held call would send.
    HOLD: GET "/holds/{id}", ANYONE, calls::show, Nothing => CallView;
    /// Approves a call, with fresh proof. The last approval sends it, and the reply says how that went.
    APPROVE: POST "/holds/{id}/approve", DECIDE, calls::approve, Approval => CallView;
    /// Approves several calls, with one proof. The reply says how each went.
    APPROVE_MANY: POST "/holds/approve", DECIDE, selection::approve, Selection => ApprovedMany;
    /// Denies a call, which frees its money.
    DENY: POST "/holds/{id}/deny", DECIDE, calls::deny, Denial => CallView;
    /// Lists side-effect calls, newest first.
    PAYMENTS: GET "/payments", ANYONE, search::payments, CallQuery => Vec<CallView>;
    /// Shows one call, with the upstream's answer.
    PAYMENT: GET "/payments/{id}", ANYONE, calls::show, Nothing => CallView;
    /// Lists what the audit log holds of one call, oldest first.
    TIMELINE: GET "/payments/{id}/timeline", ANYONE, calls::timeline, Nothing => Vec<TimelineEntry>;
    /// Records how a call ended. Giving its money back takes fresh proof.
    SETTLE: POST "/payments/{id}/settle", ADMIN, settlement::settle, Settling => CallView;
    /// Settles many pending or unknown calls the same way, with one proof. It is refused only if none can be settled.
    SETTLE_MANY: POST "/payments/settle", ADMIN, settlement::settle_many, SettlingMany => SettledMany;
    /// Finds calls and refused attempts, newest first.
    SEARCH: GET "/search", ANYONE, search::search, CallQuery => PaymentPage;
    /// Finds audit records, newest first.
    AUDIT: GET "/audit", AUDITOR, search::audit, AuditQuery => AuditPage;
    /// Gives one row for each payment, as `csv`, `xlsx` or `jsonl`, and audits that.
    EXPORT: GET "/exports/{format}", ANYONE, books::export, CallQuery => Download;
    /// Adds payments up by `agent`, `team`, `payee` or `upstream`.
    TOTALS: GET "/totals/{by}", ANYONE, books::totals, CallQuery => TotalsView;
    /// Lists the newest callbacks from providers.
    CALLBACKS: GET "/callbacks", ANYONE, calls::callbacks, Nothing => Vec<CallbackView>;

    /// Lists the newest batches. Each is a call, which is shown, approved and denied as any hold is.
    BATCHES: GET "/batches", ANYONE, batches::list, Nothing => Vec<CallView>;
    /// Checks a CSV or Excel sheet of payments, and holds it for someone else's approval.
    CREATE_BATCH: POST "/batches", DECIDE_OR_ADMIN, batches::create, Upload<NewBatch> => CallView;
    /// Lists the rows of a batch, and where each stands.
    BATCH_ROWS: GET "/batches/{id}/rows", ANYONE, batches::rows, RowQuery => RowsView;
    /// Takes rows out of a held batch. The approvals so far no longer count.
    STRIKE: POST "/batches/{id}/strike", DECIDE, batches::strike, Striking => CallView;
    /// Withdraws what has not been sent of a batch that you uploaded.
    CANCEL_BATCH: POST "/batches/{id}/cancel", DECIDE_OR_ADMIN, batches::cancel, Nothing => CallView;
    /// Reads a provider's statement, and starts to reconcile it. Follow that at the statement's own address.
    IMPORT_STATEMENT: POST "/statements", ADMIN, statements::import, Upload<StatementUpload> => StatementView;
    /// Lists the statements that were imported, the latest period first.
    STATEMENTS: GET "/statements", ADMIN_OR_AUDITOR, statements::list, Nothing => Vec<Statement>;
    /// Shows how far a statement's import has got, or its report.
    STATEMENT: GET "/statements/{id}", ADMIN_OR_AUDITOR, statements::show, Nothing => StatementView;
    /// Lists one page of one section of a statement's report.
    STATEMENT_ITEMS: GET "/statements/{id}/items", ADMIN_OR_AUDITOR, statements::items, ItemQuery => Vec<Item>;
    /// Makes the settlements that a statement proposes, with fresh proof, and gives calls their receipts and fees.
    CONFIRM_STATEMENT: POST "/statements/{id}/confirm", ADMIN, statements::confirm, Confirming => SettledMany;

    /// Lists mandates, newest first.
    MANDATES: GET "/mandates", ANYONE, controls::mandates, Nothing => Vec<MandateView>;
    /// Grants a standing approval, with fresh proof.
    CREATE_MANDATE: POST "/mandates", ADMIN, controls::create_mandate, NewMandate => MandateView;
    /// Ends a mandate now.
    REVOKE_MANDATE: POST "/mandates/{id}/revoke", ADMIN, controls::revoke_mandate, Nothing => MandateView;
    /// Marks the payees in a file as known from before Lango, with fresh proof.
    IMPORT_PAYEES: POST "/payees/import", ADMIN, payees::import, PayeeImport => PayeeCount;
    /// Undoes the import of the payees in a file.
    FORGET_PAYEES: POST "/payees/forget", ADMIN, payees::forget, PayeeFile => PayeeCount;
    /// Shows what is spent and what is left.
    BUDGETS: GET "/budgets", ANYONE, controls::budgets, Nothing => Vec<BalanceView>;
    /// Shows where the shadow policy would decide otherwise, by decision, by rule and by money.
    SHADOW: GET "/policy/shadow", ANYONE, shadow::show, ShadowQuery => ShadowView;
    /// Lists what is frozen.
    FREEZES: GET "/freezes", ANYONE, controls::freezes, Nothing => Vec<FreezeView>;
    /// Stops side effects, and lists what is then frozen.
    FREEZE: POST "/freeze", ADMIN, controls::freeze, FreezeTarget => Vec<FreezeView>;
    /// Lifts a freeze, and lists those that remain.
    UNFREEZE: POST "/unfreeze", ADMIN, controls::unfreeze, FreezeTarget => Vec<FreezeView>;
    /// Shows each upstream's health, and how its tools differ from their pins.
    UPSTREAMS: GET "/upstreams", ANYONE, controls::upstreams, Nothing => Vec<UpstreamReport>;
    /// Pins an upstream's tools as it now lists them.
    ACCEPT: POST "/upstreams/{name}/accept", ADMIN, controls::accept, Acceptance => Vec<Difference>;
    /// Starts a login to a hosted upstream, with fresh proof. The reply has the page to open.
    BEGIN_LOGIN: POST "/upstreams/{name}/login", ADMIN, upstream_login::begin, LoginRequest => LoginStarted;
    /// Completes that login with the issuer's redirect. Approved calls to the upstream that still wait are held again.
    FINISH_LOGIN: POST "/upstreams/{name}/login/finish", ADMIN, upstream_login::finish, LoginAnswer => LoginView;
    /// Deletes an upstream's login, with fresh proof.
    LOGOUT: POST "/upstreams/{name}/logout", ADMIN, upstream_login::logout, Proved => LoginView;
    /// Lists the nodes that serve this store, and how each one's configuration and policy differ from this one's.
    NODES: GET "/nodes", ANYONE, nodes::list, Nothing => Vec<NodeView>;
    /// Erases for good the personal data of what ended before a time, with fresh proof.
    ERASE: POST "/audit/erase", ADMIN, erasure::erase, Erasing => Erased;

    /// Lists people.
    USERS: GET "/users", ADMIN, accounts::people, Nothing => Vec<PersonView>;
    /// Adds a person, with fresh proof. The reply has their link, and names any request that must be approved first.
    ADD_USER: POST "/users", ADMIN, accounts::add_person, NewPerson => PersonView;
    /// Ends a person's password, proof, sign-ins and grants, with fresh proof. The reply has their new link.
    RESET_USER: POST "/users/{name}/reset", ADMIN, accounts::reset_person, Reset => PersonView;
    /// Removes a person and the clients that they own, with fresh proof.
    REMOVE_USER: POST "/users/{name}/remove", ADMIN, accounts::remove_person, Proved => PersonView;
    /// Lists the additions and resets that wait for a second person, oldest first.
    ACCOUNT_REQUESTS: GET "/account-requests", ANYONE, accounts::requests, Nothing => Vec<AccountRequestView>;
    /// Approves someone else's addition or reset, with fresh proof. Its link then works.
    APPROVE_ACCOUNT: POST "/account-requests/{id}/approve", DECIDE, accounts::approve_request, Proved => AccountRequestView;
    /// Denies an addition or a reset.
    DENY_ACCOUNT: POST "/account-requests/{id}/deny", DECIDE, accounts::deny_request, Nothing => AccountRequestView;
    /// Lists the agents that have called.
    AGENTS: GET "/agents", ANYONE, agents::agents, Nothing => Vec<AgentView>;
    /// Ends every token issued to an agent so far, and lists the agents of that name.
    REVOKE_AGENT: POST "/agents/{name}/revoke", ADMIN, agents::revoke, Nothing => Vec<AgentView>;
    /// Lists the clients that were added.
    CLIENTS: GET "/clients", ADMIN, accounts::clients, Nothing => Vec<ClientView>;
    /// Adds a client, with fresh proof. Only this reply has its secret.
    ADD_CLIENT: POST "/clients", ADMIN, accounts::add_client, NewClient => ClientView;
    /// Removes a client, and ends its tokens.
    REMOVE_CLIENT: POST "/clients/{name}/remove", ADMIN, accounts::remove_client, Nothing => ClientView;
    /// Lists what clients have been granted.
    GRANTS: GET "/grants", ADMIN, accounts::grants, Nothing => Vec<GrantView>;
    /// Ends a grant and its tokens.
    REVOKE_GRANT: POST "/grants/{id}/revoke", ADMIN, accounts::revoke_grant, Nothing => GrantView;
}

pub fn routes(app: Current<App>, challenger: Challenger) -> Router {
    let mut routes = operation::Routes {
        router: Router::new(),
        app,
        challenger,
    };
    each_operation(&mut routes);
    routes.router
}
