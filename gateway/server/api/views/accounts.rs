//! API request and response types for people, agents, clients and grants.

use std::collections::BTreeSet;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;
use uuid::Uuid;

use crate::identity::oauth::clients::Client;
use crate::identity::oauth::grants::Grant;
use crate::identity::people::requests::{AccountChange, AccountRequest, RequestState};
use crate::identity::people::{Offered, Person};
use crate::model::caller::Identity;
use crate::model::proof::ProofMethod;
use crate::server::api::AdminContext;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PersonView {
    pub name: Identity,
    /// For someone from an outside issuer: what it calls them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub display_name: Option<String>,
    pub scopes: BTreeSet<String>,
    pub enrolled: bool,
    pub factors: Vec<ProofMethod>,
    /// The one-time sign-in link. Only the response that created it has it.
    pub link: Option<Url>,
    /// Set if nothing changes, and the link does not work, until a second person approves this
    /// request.
    pub request: Option<Uuid>,
}

impl PersonView {
    pub fn new(person: &Person, admin: &AdminContext) -> Self {
        let name = person.id.clone();
        let scopes = person.scopes.clone();
        let factors = person.factors(&admin.app().identity.proof_rules);
        Self {
            display_name: admin.names.get(&name).map(str::to_owned),
            name,
            scopes,
            enrolled: person.has_enrolled(),
            factors,
            link: None,
            request: None,
        }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AccountRequestView {
    pub id: Uuid,
    pub change: AccountChange,
    pub name: Identity,
    pub scopes: BTreeSet<String>,
    /// Who made the request, and holds the link.
    pub by: Identity,
    pub state: RequestState,
    #[schemars(with = "String")]
    pub created_at: Timestamp,
}

impl AccountRequestView {
    pub fn new(
        AccountRequest {
            id,
            change,
            person,
            by,
            created_at,
            state,
        }: AccountRequest,
    ) -> Self {
        Self {
            id,
            change,
            name: person.id,
            scopes: person.scopes,
            by,
            state,
            created_at,
        }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AgentView {
    pub name: Identity,
    pub on_behalf_of: Option<Identity>,
    /// Null for a name that was revoked, and has never called.
    #[schemars(with = "Option<String>")]
    pub first_seen_at: Option<Timestamp>,
    /// No token that was issued up to this time works.
    #[schemars(with = "Option<String>")]
    pub revoked_at: Option<Timestamp>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewPerson {
    pub name: String,
    /// If empty, the first person gets every scope, and later ones may approve and connect clients.
    #[serde(default)]
    pub scopes: BTreeSet<String>,
    #[serde(default)]
    pub proof: Offered,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Reset {
    /// If empty, the person keeps their current scopes.
    pub scopes: BTreeSet<String>,
    pub proof: Offered,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Proved {
    pub proof: Offered,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ClientView {
    pub client_id: Identity,
    pub scopes: BTreeSet<String>,
    pub redirect_uris: Vec<String>,
    pub owner: Option<Identity>,
    /// Who was shown its secret. Like its owner, they cannot approve its calls.
    pub added_by: Option<Identity>,
    /// Only the response that created the client has this.
    #[serde(rename = "client_secret")]
    pub secret: Option<String>,
}

impl ClientView {
    pub fn new(
        Client {
            id,
            scopes,
            redirect_uris,
            owner,
            added_by,
            ..
        }: Client,
    ) -> Self {
        Self {
            client_id: id,
            scopes,
            redirect_uris,
            owner,
            added_by,
            secret: None,
        }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewClient {
    pub name: String,
    /// The three `payments:` scopes by default.
    #[serde(default)]
    pub scopes: BTreeSet<String>,
    /// If empty, the client is itself an agent, and gets a secret.
    #[serde(default)]
    pub redirect_uris: Vec<String>,
    /// Give it a secret although it has redirect URIs.
    #[serde(default)]
    pub confidential: bool,
    /// The person for whom it acts, who then cannot approve its calls. Nor can whoever adds it.
    pub owner: Option<String>,
    #[serde(default)]
    pub proof: Offered,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GrantView {
    pub id: Uuid,
    pub agent: Identity,
    /// The name that the client declared.
    pub client: String,
    pub scopes: BTreeSet<String>,
    #[schemars(with = "String")]
    pub created_at: Timestamp,
}

impl GrantView {
    pub fn new(
        Grant {
            id,
            agent,
            client_name,
            scopes,
            created_at,
            ..
        }: Grant,
    ) -> Self {
        Self {
            id,
            agent,
            client: client_name,
            scopes,
            created_at,
        }
    }
}
