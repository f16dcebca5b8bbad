//! Extractors for console requests: cookies, form fields, the session and the CSRF check.

use std::sync::Arc;

use axum::extract::{FromRef, FromRequest, Request};
use axum::response::{IntoResponse, Redirect, Response};
use cookie::{Cookie, SameSite};
use http::{HeaderMap, Method, Uri, header};
use jiff::tz::TimeZone;
use maud::{Markup, html};
use secrecy::SecretString;

use super::layout::{Page, Problem};
use super::{HOME, dropped, parts, sign_in};
use crate::base::digest::digest;
use crate::identity::oauth::AUTHORIZE_PATH;
use crate::identity::people::Offered;
use crate::identity::people::sign_in::{SignedIn, find};
use crate::model::caller::Identity;
use crate::model::reason::{Code, Reason};
use crate::server::App;
use crate::server::api::{AdminContext, Reply, invalid};
use crate::server::http::{origin, read_body_up_to};

pub const SIGN_IN_COOKIE: &str = "lango";
const MAX_FORM_BYTES: usize = 32 * 1024;

/// A console request whose session has not been checked.
pub struct AnonymousRequest {
    pub app: Arc<App>,
    pub uri: Uri,
    /// Why the submitted form was refused, to show when the page is rendered again.
    pub refusal: Option<Reason>,
    /// The time zone in which pages show times.
    pub zone: TimeZone,
    headers: HeaderMap,
    is_post: bool,
    /// Kept apart from `query`, so that a crafted link cannot fill in or add a form field.
    form: Vec<(String, String)>,
    query: Vec<(String, String)>,
}

impl<S: Send + Sync> FromRequest<S> for AnonymousRequest
where
    Arc<App>: FromRef<S>,
{
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        let (parts, body) = request.into_parts();
        let form = read_body_up_to(MAX_FORM_BYTES, body)
            .await
            .map_err(|(_, cause)| invalid(cause))?;
        let [form, query] = [&form[..], parts.uri.query().unwrap_or_default().as_bytes()]
            .map(|pairs| url::form_urlencoded::parse(pairs).into_owned().collect());
        let is_post = parts.method == Method::POST;
        let app = Arc::<App>::from_ref(state);
        Ok(Self {
            uri: parts.uri,
            refusal: None,
            zone: app.pipeline.profile.time_zone.clone(),
            app,
            headers: parts.headers,
            is_post,
            form,
            query,
        })
    }
}

impl AnonymousRequest {
    pub fn app(&self) -> &Arc<App> {
        &self.app
    }

    pub fn parameter(&self, name: &str) -> &str {
        self.query
            .iter()
            .find(|(key, _)| key == name)
            .map_or("", |(_, value)| value.trim())
    }

    /// The form's values for one field.
    pub fn all(&self, name: &str) -> Vec<&str> {
        self.form
            .iter()
            .filter(|(key, _)| key == name)
            .map(|(_, value)| value.as_str())
            .collect()
    }

    /// A secret field, without trimming.
    pub fn secret(&self, name: &str) -> SecretString {
        self.all(name).first().copied().unwrap_or_default().into()
    }

    pub fn field(&self, name: &str) -> &str {
        self.all(name).first().map_or("", |value| value.trim())
    }

    pub fn filled(&self, name: &str) -> Option<&str> {
        Some(self.field(name)).filter(|value| !value.is_empty())
    }

    /// The request's path and query.
    pub fn current_url(&self) -> &str {
        self.uri.path_and_query().map_or(HOME, |path| path.as_str())
    }

    /// Whether the browser wrote loopback by another name than `public_url` has.
    pub fn is_at_other_spelling(&self) -> bool {
        origin::other_spelling(
            &self.app.identity.public_url,
            self.headers.get(header::HOST),
        )
        .is_some()
    }

    pub fn cookie(&self, name: &str) -> Option<String> {
        let name = self.new_cookie(name, "").name().to_owned();
        let lines = self
            .headers
            .get_all(header::COOKIE)
            .into_iter()
            .filter_map(|line| line.to_str().ok());
        lines
            .flat_map(Cookie::split_parse)
            .flatten()
            .find(|cookie| cookie.name() == name)
            .map(|cookie| cookie.value().to_owned())
    }

    /// Over https, the `__Host-` prefix stops other hosts from setting the cookie. Over http, the
    /// browser sends it to every port of the host, so it is limited to the console's path.
    fn new_cookie(&self, name: &str, value: &str) -> Cookie<'static> {
        let cookie = match self.app().identity.public_url.scheme() {
            "https" => Cookie::build((format!("__Host-{name}"), value.to_owned()))
                .path("/")
                .secure(true),
            _ => Cookie::build((name.to_owned(), value.to_owned())).path(HOME),
        };
        cookie.http_only(true).same_site(SameSite::Lax).build()
    }

    /// An empty value removes the cookie.
    pub fn set_cookie(&self, name: &str, value: &str) -> (header::HeaderName, String) {
        let mut cookie = self.new_cookie(name, value);
        if value.is_empty() {
            cookie.make_removal();
        }
        (header::SET_COOKIE, cookie.to_string())
    }

    pub fn set_lasting_cookie(&self, name: &str, value: &str) -> (header::HeaderName, String) {
        let mut cookie = self.new_cookie(name, value);
        cookie.set_max_age(cookie::time::Duration::days(400));
        (header::SET_COOKIE, cookie.to_string())
    }

    /// Authenticates the request by its session cookie. A POST must also carry the session's CSRF
    /// token.
    pub async fn signed_in(mut self) -> Result<AuthenticatedRequest, Response> {
        let token = self.cookie(SIGN_IN_COOKIE).unwrap_or_default();
        let found = if token.is_empty() {
            Ok(None)
        } else {
            find(&self.app().identity, &token).await
        };
        let Some(signed_in) = found.map_err(|error| Problem::from(error).into_response())? else {
            // Two forms need no warning: signing in returns to the consent page anyway, and
            // sign-out, which has no `action`, has nothing left to do.
            if self.filled("action").is_some() && self.uri.path() != AUTHORIZE_PATH {
                return Err(dropped::page(&self, false));
            }
            return Err(
                Redirect::to(&sign_in::url_returning_to(self.current_url())).into_response()
            );
        };
        let form_token = digest(["form", &token]);
        let is_own_form = digest([self.field("form_token")]) == digest([&form_token])
            && signed_in.acts_with(self.field(sign_in::ORIGIN_KEY_FIELD));
        if self.is_post && !is_own_form {
            return Err(dropped::page(&self, true));
        }
        let admin = AdminContext::new(self.app.clone(), signed_in.caller()).await;
        self.zone = admin.zone().clone();
        Ok(AuthenticatedRequest {
            admin,
            signed_in,
            form_token,
            anonymous: self,
        })
    }
}

/// A console request with a valid session.
pub struct AuthenticatedRequest {
    pub admin: AdminContext,
    pub signed_in: SignedIn,
    anonymous: AnonymousRequest,
    form_token: String,
}

impl<S: Send + Sync> FromRequest<S> for AuthenticatedRequest
where
    Arc<App>: FromRef<S>,
{
    type Rejection = Response;

    async fn from_request(request: Request, state: &S) -> Result<Self, Response> {
        AnonymousRequest::from_request(request, state)
            .await
            .map_err(IntoResponse::into_response)?
            .signed_in()
            .await
    }
}

impl std::ops::Deref for AuthenticatedRequest {
    type Target = AnonymousRequest;

    fn deref(&self) -> &AnonymousRequest {
        &self.anonymous
    }
}

impl AuthenticatedRequest {
    /// The scope check for pages that are not backed by an API operation.
    pub fn needs(&self, any_of: &[&str]) -> Reply<()> {
        if self.admin.person.has_any(any_of) {
            return Ok(());
        }
        let scopes = any_of.join(" or ");
        Err(Code::InsufficientScope.because(format!("This page needs the scope {scopes}.")))
    }

    /// Someone by their name, where their issuer gives one.
    pub fn name(&self, id: &Identity) -> Markup {
        parts::person(&self.admin.names, id)
    }

    pub fn form_token(&self) -> Markup {
        html! { input type="hidden" name="form_token" value=(self.form_token); }
    }

    /// A form that posts to this page, with `action` saying which of its forms it is.
    pub fn form(&self, action: &str, inside: Markup) -> Markup {
        html! { form method="post" { (self.form_token()) input type="hidden" name="action" value=(action); (inside) } }
    }

    pub fn offered(&self) -> Offered {
        Offered {
            totp: self.filled("totp").map(Into::into),
            pin: self.filled("pin").map(Into::into),
            passkey: self.filled("passkey").map(Into::into),
        }
    }

    /// Responds to a form: redirects to the page on success, and otherwise renders it again with
    /// the error and the submitted values.
    pub async fn then<T, Showing: Future<Output = Page>>(
        mut self,
        outcome: Reply<T>,
        show: impl FnOnce(Self) -> Showing,
    ) -> Page {
        let Err(reason) = outcome else {
            return Ok(Redirect::to(self.uri.path()).into_response());
        };
        self.anonymous.refusal = Some(reason);
        show(self).await
    }
}
