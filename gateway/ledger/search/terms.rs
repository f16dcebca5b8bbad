//! Turns the text of a search into look-ups in indexes, one for each thing that it could be.

use jiff::Timestamp;
use uuid::Uuid;

use super::{TextIndex, references};
use crate::ledger::{
    CallFilter, KnownUpstream, Stored, Tx, erased_key, provider_reference, receipt_reference,
};
use crate::model::caller::Identity;
use crate::model::mask::pseudonym;

/// Each agent has a key once, so this is a number of agents.
const MAX_CALLS_WITH_KEY: u32 = 1000;

#[derive(Clone, Debug)]
pub struct SearchText {
    pub text: String,
    /// Whether the reader may search by payee.
    pub may_name_payee: bool,
    /// If so, the payees that it could be, each without a subaccount.
    pub payees: Vec<String>,
}

/// One exact value in one index.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Term {
    Id(Uuid),
    Key(String),
    Payee(String),
    Reference(String),
    /// As [`RunId::of`](crate::model::run::RunId::of) names it.
    Run(String),
    Agent(Identity),
}

#[derive(Clone, Debug)]
pub(super) struct Lookup {
    pub term: Term,
    pub is_by_payee: bool,
}

impl From<Term> for Lookup {
    fn from(term: Term) -> Self {
        Self {
            term,
            is_by_payee: false,
        }
    }
}

impl SearchText {
    pub(super) fn lookups(&self, tx: &mut dyn Tx, now: Timestamp) -> Stored<Vec<Lookup>> {
        let text = self.text.as_str();
        let mut terms = Vec::from_iter(text.parse().ok().map(Term::Id));
        terms.extend(
            tx.spellings(TextIndex::Keys, text)?
                .into_iter()
                .map(Term::Key),
        );
        // A batch's id or key finds its rows too.
        let mut batches = Vec::from_iter(text.parse::<Uuid>().ok());
        for term in &terms {
            let Term::Key(key) = term else { continue };
            let with_key = CallFilter {
                key: Some(key.clone()),
                omits_results: true,
                limit: Some(MAX_CALLS_WITH_KEY),
                ..CallFilter::default()
            };
            let calls = tx.calls(&with_key)?.into_iter();
            batches.extend(
                calls
                    .filter(|call| call.batch().is_some())
                    .map(|call| call.id()),
            );
        }
        terms
            .extend((batches.into_iter()).map(|batch| Term::Reference(references::rows_of(batch))));
        terms.extend(cases_of(text).map(|key| Term::Key(erased_key(&key))));
        terms.push(Term::Reference(references::refused_key(text)));
        for KnownUpstream { name, .. } in tx.all(now)? {
            let names = tx.spellings(TextIndex::References, &provider_reference(&name, text))?;
            terms.extend(names.into_iter().map(Term::Reference));
            terms.push(Term::Reference(receipt_reference(&name, text)));
        }
        terms.extend(runs_named(tx, text)?.into_iter().map(Term::Run));
        terms.extend(of_agent(tx, &Identity::new(text))?);
        terms.sort();
        terms.dedup();
        let of_payees = self.payees.iter().flat_map(|payee| {
            let elsewhere = Term::Reference(references::payee(payee));
            [Term::Payee(payee.clone()), elsewhere]
        });
        // A row's label, such as a staff number, names its payee as well as a phone does.
        let label = (self.may_name_payee).then(|| Term::Reference(references::row_reference(text)));
        let of_payees = of_payees.chain(label).map(|term| Lookup {
            term,
            is_by_payee: true,
        });
        Ok(terms
            .into_iter()
            .map(Lookup::from)
            .chain(of_payees)
            .collect())
    }
}

/// What finds the calls and refusals of every agent that `name` names.
pub(super) fn of_agent(tx: &mut dyn Tx, name: &Identity) -> Stored<Vec<Term>> {
    let agents = tx.agents()?.into_iter().filter(|agent| name.names(agent));
    let refusals = Term::Reference(references::refused_agent(name));
    Ok(agents.map(Term::Agent).chain([refusals]).collect())
}

/// A text that is stored as a digest can be found only in a spelling that is tried.
fn cases_of(text: &str) -> impl Iterator<Item = String> {
    [text.to_owned(), text.to_lowercase(), text.to_uppercase()].into_iter()
}

/// A run is indexed after its agent's name and a space, so this steps from one agent to the next.
fn runs_named(tx: &mut dyn Tx, run: &str) -> Stored<Vec<String>> {
    let mut stored_as: Vec<String> = cases_of(run).map(|run| pseudonym(&run)).collect();
    stored_as.dedup_by(|one, other| one.eq_ignore_ascii_case(other));
    let (mut found, mut from) = (Vec::new(), String::new());
    while let Some(first) = tx.first_from(TextIndex::Runs, &from)?
        && let Some((agent, _)) = first.rsplit_once(' ')
    {
        for run in &stored_as {
            found.extend(tx.spellings(TextIndex::Runs, &format!("{agent} {run}"))?);
        }
        // `!` is the character after the space.
        from = format!("{agent}!");
    }
    Ok(found)
}
