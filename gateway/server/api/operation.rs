//! Carries out one operation: checks its scope, reads its input, and audits a refusal.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{RawPathParams, Request};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, RequestExt, Router};
use futures_util::future::BoxFuture;
use http::{Method, StatusCode, header};
use jiff::tz::TimeZone;
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::base::current::Current;
use crate::identity::people::names::Names;
use crate::ledger::Permissions;
use crate::model::audit::{Event, Kind};
use crate::model::caller::Caller;
use crate::model::reason::{Code, Reason};
use crate::model::scope;
use crate::server::App;
use crate::server::http::{Challenger, problem, read_body};

pub type Reply<T> = Result<T, Reason>;

pub struct Operation<Input, Output> {
    pub(super) name: &'static str,
    pub(super) summary: &'static str,
    pub(super) method: Method,
    /// With at most one `{parameter}`, whose value is the operation's target.
    pub(super) path: &'static str,
    pub(super) any_of: &'static [&'static str],
    pub(super) run: fn(AdminContext, String, Input) -> BoxFuture<'static, Reply<Output>>,
}

/// How an operation's input arrives.
pub(super) trait OperationInput: Sized + Send + 'static {
    /// The JSON body, or else the query.
    type Described: JsonSchema;
    const IS_UPLOAD: bool = false;

    fn read(app: Arc<App>, request: Request) -> impl Future<Output = Reply<Self>> + Send;
}

impl<T: DeserializeOwned + JsonSchema + Send + 'static> OperationInput for T {
    type Described = T;

    async fn read(_: Arc<App>, request: Request) -> Reply<T> {
        input(request).await
    }
}

/// A visitor over every operation. The router and the OpenAPI document are built this way.
pub(super) trait OperationTable {
    fn add<Input, Output>(&mut self, operation: Operation<Input, Output>)
    where
        Input: OperationInput,
        Output: OperationOutput;
}

/// How an operation's output is sent.
pub(super) trait OperationOutput: Send + 'static {
    fn into_http(self) -> Response;
    /// Its OpenAPI `content`.
    fn described(schemas: &mut SchemaGenerator) -> Value;
}

impl<T: Serialize + JsonSchema + Send + 'static> OperationOutput for T {
    fn into_http(self) -> Response {
        Json(self).into_response()
    }

    fn described(schemas: &mut SchemaGenerator) -> Value {
        json!({ "application/json": { "schema": schemas.subschema_for::<T>() } })
    }
}

/// About how many calls an export has, for a progress bar.
pub const MOST_CALLS_HEADER: &str = "lango-most-calls";

/// A file, which may still be being written as it is sent.
pub struct Download {
    pub(super) media_type: &'static str,
    pub(super) file_name: String,
    pub(super) most_calls: i64,
    pub(super) body: Body,
}

impl IntoResponse for Download {
    fn into_response(self) -> Response {
        let headers = [
            (header::CONTENT_TYPE, self.media_type.to_owned()),
            (
                header::CONTENT_DISPOSITION,
                format!("attachment; filename=\"{}\"", self.file_name),
            ),
            (header::CACHE_CONTROL, "no-store".to_owned()),
        ];
        (headers, [(MOST_CALLS_HEADER, self.most_calls)], self.body).into_response()
    }
}

impl OperationOutput for Download {
    fn into_http(self) -> Response {
        self.into_response()
    }

    fn described(_: &mut SchemaGenerator) -> Value {
        json!({ "*/*": {} })
    }
}

/// The context of an admin request: the gateway and the authenticated user.
#[derive(Clone)]
pub struct AdminContext {
    pub app: Arc<App>,
    pub person: Arc<Caller>,
    pub names: Arc<Names>,
    /// Which teams' calls the person may see and decide.
    pub permissions: Permissions,
}

impl AdminContext {
    pub async fn new(app: Arc<App>, person: Arc<Caller>) -> Self {
        let mut names = Names::default();
        if app.identity.verifier.has_outside_issuers() && person.has_any(&scope::PEOPLE) {
            // Without them people are shown by subject, and the operation reports the store's fault.
            let loaded = app.ledger.transact(|_, tx, now| Names::load(tx, now));
            names = loaded.await.unwrap_or_default();
        }
        let mut permissions = app.ledger.rules.listed_permissions(&person);
        if app.ledger.rules.has_outside_groups(&person.id) {
            let member = person.clone();
            let loaded = app
                .ledger
                .read(move |ledger, tx, now| ledger.permissions(tx, &member, now));
            // Without them the person sees less, and the operation reports the store's fault.
            permissions = loaded.await.unwrap_or(permissions);
        }
        Self {
            app,
            person,
            permissions,
            names: Arc::new(names),
        }
    }

    pub fn app(&self) -> &Arc<App> {
        &self.app
    }

    /// The time zone in which the person reads times and writes dates.
    pub fn zone(&self) -> &TimeZone {
        let top_level = &self.app.pipeline.profile.time_zone;
        self.permissions.zone().unwrap_or(top_level)
    }

    pub fn may<I, O>(&self, operation: &Operation<I, O>) -> bool {
        self.person.has_any(operation.any_of)
    }

    pub async fn perform<I, O>(
        &self,
        operation: &Operation<I, O>,
        target: &str,
        input: I,
    ) -> Reply<O> {
        self.perform_with(operation, target, std::future::ready(Ok(input)))
            .await
    }

    /// `input` is awaited only after the scope check, so an unauthorized request's body is never
    /// read.
    async fn perform_with<I, O>(
        &self,
        operation: &Operation<I, O>,
        target: &str,
        input: impl Future<Output = Reply<I>>,
    ) -> Reply<O> {
        let reply = async {
            if !self.may(operation) {
                let needs = format!("This needs the scope {}", operation.any_of.join(" or "));
                let whose = if self.person.has_any(&scope::AGENT) {
                    ", and a person's token: not an agent's"
                } else if self.person.id.issuer().is_some()
                    && self.person.claims.contains_key("iss")
                {
                    ", in a token that has `auth_time` and whose client is among its issuer's `people_clients`"
                } else {
                    ""
                };
                let message = self.person.with_why_no_scope(format!("{needs}{whose}."));
                return Err(Code::InsufficientScope.because(message));
            }
            let input = input.await?;
            (operation.run)(self.clone(), target.to_owned(), input).await
        };
        let reason = match reply.await {
            Ok(output) => return Ok(output),
            // A commit can succeed and lose its acknowledgement. Admin operations have no
            // idempotency key, so warn against a blind retry.
            Err(reason) if reason.is(Code::LedgerUnavailable) && operation.method != Method::GET => {
                Code::LedgerUnavailable
                    .because("The store did not confirm this, but it may have taken effect. Look before you repeat it.")
            }
            Err(reason) => reason,
        };
        let app = self.app();
        let event = Event::new(Kind::AdminRefused, app.ledger.clock.now())
            .by(&self.person.id)
            .because(std::slice::from_ref(&reason));
        let target: String = target.chars().take(128).collect();
        let event = event
            .with(json!({ "path": operation.path }))
            .with_personal(json!({ "target": target }));
        // If the store is down, count the refusal in memory; the count is audited later.
        if app
            .ledger
            .transact(move |ledger, tx, now| ledger.audit_or_count(tx, &event, now))
            .await
            .is_err()
        {
            app.ledger
                .tally
                .count_refusal(std::slice::from_ref(&reason), Some(&self.person.id));
        }
        Err(reason)
    }
}

pub(super) struct Routes {
    pub router: Router,
    pub app: Current<App>,
    pub challenger: Challenger,
}

impl OperationTable for Routes {
    fn add<Input, Output>(&mut self, operation: Operation<Input, Output>)
    where
        Input: OperationInput,
        Output: OperationOutput,
    {
        let (path, is_get) = (operation.path, operation.method == Method::GET);
        let app = self.app.clone();
        let challenger = self.challenger.clone();
        let operation = Arc::new(operation);
        let handler = async move |Extension(person): Extension<Arc<Caller>>,
                                  mut request: Request| {
            let parameters = request.extract_parts::<RawPathParams>().await.ok();
            let target = parameters
                .iter()
                .flatten()
                .next()
                .map(|(_, value)| value)
                .unwrap_or_default();
            let app = app.get();
            let input = Input::read(app.clone(), request);
            let admin = AdminContext::new(app, person).await;
            match admin.perform_with(&operation, target, input).await {
                Ok(output) => output.into_http(),
                Err(reason) => refusal(&reason, &admin.person, operation.any_of[0], &challenger),
            }
        };
        self.router = std::mem::take(&mut self.router)
            .route(path, if is_get { get(handler) } else { post(handler) });
    }
}

/// The query of a GET, or else a JSON body under the same limits as `/mcp`. An empty body reads as
/// `{}`.
async fn input<T: DeserializeOwned>(request: Request) -> Reply<T> {
    if request.method() != Method::POST {
        return serde_urlencoded::from_str(request.uri().query().unwrap_or_default())
            .map_err(invalid);
    }
    let bytes = read_body(request.into_body())
        .await
        .map_err(|(_, cause)| invalid(cause))?;
    let bytes = if bytes.is_empty() { &b"{}"[..] } else { &bytes };
    crate::base::json::check(bytes)
        .and_then(|()| serde_json::from_slice(bytes))
        .map_err(|error| {
            match error.to_string() {
                // serde quotes the value, which may be a PIN.
                cause if cause.starts_with("invalid type") => invalid(format!(
                    "expected {}",
                    cause.rsplit("expected ").next().unwrap_or_default()
                )),
                cause => invalid(cause),
            }
        })
}

fn refusal(reason: &Reason, person: &Caller, needed: &str, challenger: &Challenger) -> Response {
    let mut response = problem(status_of(reason), reason.code.as_str(), &reason.message);
    if reason.is(Code::InsufficientScope) {
        challenger.insufficient_scope(&mut response, person, needed);
    }
    response
}

pub fn status_of(reason: &Reason) -> StatusCode {
    crate::server::http::status::of(Some(reason)).0
}

pub fn invalid(cause: impl std::fmt::Display) -> Reason {
    let cause: String = cause.to_string().chars().take(300).collect();
    Code::InvalidRequest.because(format!("The request is not valid: {cause}."))
}

pub(super) fn id_in(target: &str) -> Reply<uuid::Uuid> {
    target.parse().map_err(|_| invalid("the id is not a UUID"))
}
