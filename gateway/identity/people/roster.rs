//! Adds, resets and removes people.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::json;
use url::Url;
use uuid::Uuid;

use super::requests::{AccountChange, AccountRequest, RequestState, has_had_two_approvers};
use super::{Person, links};
use crate::base::text::quoted;
use crate::identity::oauth::clients::Client;
use crate::ledger::documents::Document;
use crate::ledger::payees::imports;
use crate::ledger::{CommandResult, Ledger, OutsideGroups, Stored, Tx};
use crate::model::audit::{Event, Kind};
use crate::model::caller::Identity;
use crate::model::proof::Proof;
use crate::model::reason::{Code, Reason};
use crate::model::scope;

/// People and clients share one set of names, and no two differ only in case.
pub fn parse_name(text: &str) -> Result<Identity, Reason> {
    let name = text.trim().to_ascii_lowercase();
    let is_plain = name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"._@-".contains(&byte));
    if !is_plain || name.len() > 64 || !name.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        return Err(Code::InvalidRequest.because("A name is 1 to 64 letters, digits and `._@-`."));
    }
    let id = Identity::new(name);
    if id.is_reserved_for_uploads() {
        return Err(Code::InvalidRequest
            .because(format!("Lango keeps the name {id} for uploaded batches.")));
    }
    Ok(id)
}

/// The context for changing accounts within one transaction.
pub struct Roster<'a> {
    pub ledger: &'a Ledger,
    pub tx: &'a mut dyn Tx,
    /// `None` for an operator with direct access to the store, who needs no second person.
    pub by: Option<Identity>,
    pub proof: Option<Proof>,
    pub now: Timestamp,
}

/// A person who was added or reset, or who will be once `request` is approved.
pub struct Account {
    pub person: Person,
    pub request: Option<Uuid>,
}

impl Roster<'_> {
    /// If `scopes` is empty, the first person gets every scope, and later people get
    /// `approvals:decide` and the agent scopes.
    pub fn add(&mut self, id: Identity, mut scopes: BTreeSet<String>) -> CommandResult<Account> {
        if let Some(taken) = self.name_taken(&id)? {
            return Ok(Err(taken));
        }
        if scopes.is_empty() {
            let people_scopes = if self.tx.count_documents(Person::KIND)? == 0 {
                &scope::PEOPLE[..]
            } else {
                &[scope::DECIDE]
            };
            scopes.extend(
                people_scopes
                    .iter()
                    .chain(&scope::AGENT)
                    .map(|name| (*name).to_owned()),
            );
        }
        self.apply_or_request(AccountChange::Add, Person::new(id, scopes))
    }

    /// Clears a person's password and factors, and ends their sessions and grants.
    pub fn reset(&mut self, name: &str, scopes: BTreeSet<String>) -> CommandResult<Account> {
        let Some(old) = self
            .tx
            .get::<Person>(normalize_name(name).as_str(), self.now)?
        else {
            return Ok(Err(no_such_person(name)));
        };
        if old.id.issuer().is_some() && !scopes.is_empty() {
            let message = "Their groups give their scopes at each sign-in. Change those at the provider, or `groups` in the configuration.";
            return Ok(Err(Code::InvalidRequest.because(message)));
        }
        let person = Person::new(
            old.id,
            if scopes.is_empty() {
                old.scopes
            } else {
                scopes
            },
        );
        self.apply_or_request(AccountChange::Reset, person)
    }

    /// Recovery when no second person is left: applies the open request for `name`, or else resets
    /// the account.
    pub fn recover(&mut self, name: &str) -> CommandResult<Account> {
        let open = AccountRequest::all_open(self.tx, self.now)?;
        match open
            .into_iter()
            .find(|request| request.person.id == normalize_name(name))
        {
            Some(AccountRequest {
                change: AccountChange::Add,
                person,
                ..
            }) => self.add(person.id, person.scopes),
            Some(request) => self.apply_or_request(
                request.change,
                Person::new(request.person.id, request.person.scopes),
            ),
            None => self.reset(name, BTreeSet::new()),
        }
    }

    /// Needs only one administrator, so that a compromised account can be removed quickly.
    pub fn remove(&mut self, name: &str) -> CommandResult<Person> {
        let Some(old) = self
            .tx
            .get::<Person>(normalize_name(name).as_str(), self.now)?
        else {
            return Ok(Err(no_such_person(name)));
        };
        let removed = self.apply("person_removed", Person::new(old.id, BTreeSet::new()), None)?;
        if let (Ok(person), Some(by)) = (&removed, &self.by) {
            self.tx.delete(person)?;
            for mandate in self.tx.mandates(u32::MAX)? {
                let names = [&mandate.terms.created_by, &mandate.terms.agent];
                if mandate.revoked_by.is_none()
                    && self.now < mandate.terms.expires_at
                    && person.id.is_among(self.tx, names, self.now)?
                {
                    self.ledger
                        .revoke_mandate(self.tx, mandate.terms.id, by, self.now)
                        .map(drop)?;
                }
            }
            imports::end_all_by(self.tx, &person.id, self.now)?;
            person.id.forget_aliases(self.tx)?;
            self.tx
                .delete_document(OutsideGroups::KIND, person.id.as_str())?;
            super::names::forget(self.tx, &person.id)?;
        }
        Ok(removed)
    }

    /// Approves or denies a request. Repeating the same decision is a no-op.
    pub fn decide(&mut self, id: Uuid, decision: RequestState) -> CommandResult<AccountRequest> {
        let Some(request) = self.tx.get::<AccountRequest>(&id.to_string(), self.now)? else {
            return Ok(Err(Code::NotFound.because(format!(
                "There is no request {id}. It expired, or was replaced."
            ))));
        };
        if request.state == decision {
            return Ok(Ok(request));
        }
        if request.state != RequestState::Open {
            return Ok(Err(
                Code::WrongState.because(format!("This request was already {}.", request.state))
            ));
        }
        if decision == RequestState::Denied {
            self.record("request_denied", &request.person, Some(&request))?;
        } else if let Err(reason) = self.approve(&request)? {
            return Ok(Err(reason));
        }
        let decided = AccountRequest {
            state: decision,
            ..request
        };
        self.tx.put(&decided).map(|()| Ok(decided))
    }

    /// Issues an enrolment link. `None` for a person who signs in at an outside provider.
    pub fn link_for(&mut self, person: &Person, public_url: &Url) -> Stored<Option<Url>> {
        if person.id.issuer().is_some() {
            return Ok(None);
        }
        links::issue(self.tx, person, true, public_url, self.now).map(Some)
    }

    fn approve(&mut self, request: &AccountRequest) -> CommandResult<Person> {
        if request.by.is_among(self.tx, &self.by, self.now)? {
            return Ok(Err(Code::SelfApproval.because(
                "You asked for this account. Someone else must approve it.",
            )));
        }
        if request.change == AccountChange::Add
            && let Some(taken) = self.name_taken(&request.person.id)?
        {
            return Ok(Err(taken));
        }
        self.apply(
            audit_name(request.change),
            request.person.clone(),
            Some(request),
        )
    }

    fn name_taken(&mut self, id: &Identity) -> Stored<Option<Reason>> {
        let message = if self.tx.get::<Person>(id.as_str(), self.now)?.is_some() {
            format!("There is already a person {id}. Reset them for a new link.")
        } else if self.tx.get::<Client>(id.as_str(), self.now)?.is_some() {
            format!("{id} is the name of a client.")
        } else {
            return Ok(None);
        };
        Ok(Some(Code::WrongState.because(message)))
    }

    fn apply_or_request(
        &mut self,
        change: AccountChange,
        person: Person,
    ) -> CommandResult<Account> {
        // Any other scope lets its holder ask for a payment, or decide about one.
        let is_read_only = person.scopes.iter().all(|held| held == scope::COMPLIANCE);
        let needs_second_person = has_had_two_approvers(self.tx, self.now)? && !is_read_only;
        let Some(by) = self.by.clone().filter(|_| needs_second_person) else {
            return Ok(self
                .apply(audit_name(change), person, None)?
                .map(|person| Account {
                    person,
                    request: None,
                }));
        };
        AccountRequest::withdraw(self.tx, |older| older.person.id == person.id, self.now)?;
        let id = Uuid::now_v7();
        let request = AccountRequest {
            id,
            change,
            person,
            by,
            created_at: self.now,
            state: RequestState::Open,
        };
        self.tx.put(&request)?;
        self.record(
            &format!("{change}_requested"),
            &request.person,
            Some(&request),
        )?;
        Ok(Ok(Account {
            person: request.person,
            request: Some(id),
        }))
    }

    fn apply(
        &mut self,
        change: &str,
        person: Person,
        request: Option<&AccountRequest>,
    ) -> CommandResult<Person> {
        let now = self.now;
        let others = self
            .tx
            .all::<Person>(now)?
            .into_iter()
            .filter(|other| other.id != person.id);
        let has_administrator = others
            .chain([person.clone()])
            .any(|person| person.scopes.contains(scope::ADMIN));
        if !has_administrator && self.by.as_ref().is_some_and(|by| by.issuer().is_none()) {
            return Ok(Err(Code::WrongState.because(format!(
                "That would leave nobody with {}.",
                scope::ADMIN
            ))));
        }
        // Called for its side effect: latch the two-person rule before this change removes an
        // approver.
        has_had_two_approvers(self.tx, now)?;
        self.tx.put(&person)?;
        // Withdraw the account's votes and requests: it may have been compromised, and its name may
        // be reused.
        self.ledger.withdraw_votes_of(self.tx, &person.id, now)?;
        AccountRequest::withdraw(
            self.tx,
            |open| open.by == person.id || open.person.id == person.id,
            now,
        )?;
        self.record(change, &person, request).map(|()| Ok(person))
    }

    fn record(
        &mut self,
        change: &str,
        person: &Person,
        request: Option<&AccountRequest>,
    ) -> Stored<()> {
        self.ledger
            .notify_of_account(self.tx, change, &person.id, self.by.as_ref(), self.now)?;
        let mut detail = json!({ "change": change, "person": person.id, "scopes": person.scopes, "proof": self.proof });
        if let Some(request) = request {
            detail["request"] = json!(request.id);
            detail["requested_by"] = json!(request.by);
        }
        let mut event = Event::new(Kind::AccountChanged, self.now).with(detail);
        if let Some(by) = &self.by {
            event = event.by(by);
        }
        self.tx.audit(&event)
    }
}

fn audit_name(change: AccountChange) -> &'static str {
    match change {
        AccountChange::Add => "person_added",
        AccountChange::Reset => "person_reset",
    }
}

/// The stored form of a name. Local names are lower-cased; an outside issuer's subjects are not.
pub fn normalize_name(name: &str) -> Identity {
    parse_name(name).unwrap_or_else(|_| Identity::new(name))
}

pub fn no_such_person(id: &str) -> Reason {
    Code::NotFound.because(format!("There is no person {}.", quoted(id)))
}
