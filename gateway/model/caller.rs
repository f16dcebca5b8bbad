//! Identities, and the claims of a verified token.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use uuid::Uuid;

use super::proof::{Proof, ProofMethod};

pub const GRANT_CLAIM: &str = "grant";
/// The issue time in milliseconds. `iat` has whole seconds, which cannot order a token against a
/// revocation in the same second.
pub const ISSUED_AT_MS_CLAIM: &str = "iat_ms";
const LOGIN_CLAIMS: [&str; 5] = [
    "preferred_username",
    "upn",
    "email",
    "cognito:username",
    "username",
];
const MAX_NAME_CHARS: usize = 80;

/// An agent or a person: `issuer#subject`, or the bare subject for the embedded issuer.
///
/// Neither issuer URLs nor embedded subjects may hold `#`, so two issuers never share a name.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(transparent)]
pub struct Identity(String);

impl Identity {
    pub fn new(name: impl Into<String>) -> Self {
        Self(name.into())
    }

    /// The outside issuer that vouches for this identity, if any.
    pub fn issuer(&self) -> Option<&str> {
        self.0.split_once('#').map(|(issuer, _)| issuer)
    }

    pub fn subject(&self) -> &str {
        self.0
            .split_once('#')
            .map_or(&self.0, |(_, subject)| subject)
    }

    /// Another subject of this identity's issuer.
    pub fn at_same_issuer(&self, subject: &str) -> Self {
        Self(self.issuer().map_or_else(
            || subject.to_owned(),
            |issuer| format!("{issuer}#{subject}"),
        ))
    }

    /// Whether a freeze or a budget on `self` applies to `agent`. Matching is loose so that a limit
    /// cannot miss: a bare subject matches under any issuer, and letter case is ignored.
    pub fn names(&self, agent: &Self) -> bool {
        [agent.as_str(), agent.subject()]
            .iter()
            .any(|name| self.0.eq_ignore_ascii_case(name))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// What a verified token says of its bearer. Policies see this as `input.agent`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Caller {
    pub id: Identity,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<String>,
    /// The person for whom an agent acts, where that is not the subject.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_behalf_of: Option<Identity>,
    pub scopes: BTreeSet<String>,
    pub claims: Map<String, Value>,
    /// For an outside token with none of Lango's scopes: why, as a sentence for its bearer.
    #[serde(skip)]
    pub why_no_scope: Option<Arc<str>>,
}

impl Caller {
    /// When the bearer last signed in. An outside token's `iat` shows only that the token was
    /// refreshed.
    pub fn sign_in(&self) -> Option<Proof> {
        let time = |claim, method| {
            let at = Timestamp::from_second(self.claims.get(claim)?.as_f64()? as i64).ok()?;
            Some(Proof { method, at })
        };
        time("auth_time", ProofMethod::SignIn)
            .or_else(|| time("iat", ProofMethod::Token).filter(|_| self.id.issuer().is_none()))
    }

    /// When the token was issued, at the best precision that its claims give.
    pub fn issued_at(&self) -> Option<Timestamp> {
        match self
            .claims
            .get(ISSUED_AT_MS_CLAIM)
            .filter(|_| self.id.issuer().is_none())
        {
            Some(milliseconds) => Timestamp::from_millisecond(milliseconds.as_i64()?).ok(),
            None => Timestamp::from_second(self.claims.get("iat")?.as_f64()? as i64).ok(),
        }
    }

    /// How to show an outside token's subject, such as `Ann Mwangi (ann@duka.example)`. People can
    /// often edit their own `name`, so it never stands alone.
    pub fn display_name(&self) -> Option<String> {
        self.id.issuer()?;
        let claim = |name: &str| {
            let text = self.claims.get(name)?.as_str()?.trim();
            (!text.is_empty()).then(|| text.chars().take(MAX_NAME_CHARS).collect::<String>())
        };
        let login = LOGIN_CLAIMS.into_iter().find_map(claim);
        match claim("name") {
            Some(name) => Some(format!(
                "{name} ({})",
                login.as_deref().unwrap_or(self.id.subject())
            )),
            None => login,
        }
    }

    /// The embedded issuer's grant that this token came from.
    pub fn grant(&self) -> Option<Uuid> {
        self.claims
            .get(GRANT_CLAIM)
            .filter(|_| self.id.issuer().is_none())?
            .as_str()?
            .parse()
            .ok()
    }

    pub fn has(&self, scope: &str) -> bool {
        self.scopes.contains(scope)
    }

    /// Adds to a refusal why the token has no scope at all, if that is so.
    pub fn with_why_no_scope(&self, refusal: String) -> String {
        match &self.why_no_scope {
            Some(why) => format!("{refusal} {why}"),
            None => refusal,
        }
    }

    pub fn has_any(&self, scopes: &[&str]) -> bool {
        scopes.iter().any(|scope| self.has(scope))
    }
}
