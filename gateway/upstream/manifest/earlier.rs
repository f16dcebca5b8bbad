//! Earlier results: what to remember of one tool's result, and how a later call refers to it.
//!
//! The ledger keeps what is remembered. `ledger/earlier_results.rs` has the rules.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::payee::{Template, phone};
use super::payment::{MAX_ITEMS, is_zero};
use super::{Answer, ManifestFile, ToolSpec};
use crate::base::clock::after;
use crate::base::source::did_you_mean;
use crate::ledger::{Remembered, ResultId, Sighting};
use crate::model::argument_path::ArgumentPath;
use crate::model::effect::Effect;
use crate::model::money::{Currency, Money, Unit};
use crate::model::payee::{Country, Payee};
use crate::model::reason::{Code, Reason};
use crate::upstream::schema::{INTEGER, type_of};

const MAX_LIFETIME: Duration = Duration::from_secs(90 * 24 * 3600);

/// A value that a call gives, or the earlier result that holds it.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Stated<T> {
    Given(T),
    Earlier(ResultId),
}

impl<T: Clone> Stated<T> {
    pub fn id(&self) -> Option<&ResultId> {
        match self {
            Self::Given(_) => None,
            Self::Earlier(id) => Some(id),
        }
    }

    pub fn resolve(
        &self,
        earlier: &BTreeMap<ResultId, Remembered>,
        part: impl Fn(&Remembered) -> Option<T>,
    ) -> Result<T, Reason> {
        match self {
            Self::Given(value) => Ok(value.clone()),
            Self::Earlier(id) => earlier.get(id).and_then(part).ok_or_else(|| id.unknown()),
        }
    }
}

pub(super) fn id_in(
    arguments: &Map<String, Value>,
    index: usize,
    path: &ArgumentPath,
    kind: &str,
) -> Result<ResultId, Reason> {
    let id = match path.in_item(arguments, index) {
        Some(Value::String(id)) => id.clone(),
        Some(number) if type_of(number) == INTEGER => number.to_string(),
        _ => {
            return Err(Code::InvalidArguments
                .because(format!("`{path}` must be given, as the id of the {kind}.")));
        }
    };
    let kind = kind.to_owned();
    Ok(ResultId { kind, id })
}

/// The earlier result that a call changes or completes.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ResultArgument {
    kind: String,
    pub(super) argument: ArgumentPath,
}

impl ResultArgument {
    pub fn id_in(&self, arguments: &Map<String, Value>) -> Result<ResultId, Reason> {
        id_in(arguments, 0, &self.argument, &self.kind)
    }
}

/// `docs/reference/manifests.md` explains each key. Those that name a field are paths into the result.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RememberSpec {
    kind: String,
    each: Option<String>,
    id: String,
    amount: Option<AmountField>,
    currency: Option<Currency>,
    currency_field: Option<String>,
    fee: Option<String>,
    payee: Option<PayeeFields>,
    expires: Option<String>,
    #[serde(deserialize_with = "crate::base::duration::deserialize")]
    lasts: Duration,
    #[serde(default)]
    equals: BTreeMap<String, Value>,
    #[serde(default)]
    absent: Vec<String>,
    /// Some tool completes calls of this kind.
    #[serde(skip)]
    is_first_step: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct AmountField {
    field: String,
    unit: Unit,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum PayeeFields {
    Phone(String),
    Account(FieldTemplate),
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
struct FieldTemplate(Template<String>);

impl TryFrom<String> for FieldTemplate {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Template::parse(&text, |field| Ok(field.to_owned())).map(Self)
    }
}

impl RememberSpec {
    pub(super) fn account_kind(&self) -> Option<String> {
        match self.payee.as_ref()? {
            PayeeFields::Account(FieldTemplate(template)) => template.kind(),
            PayeeFields::Phone(_) => None,
        }
    }

    /// `None` unless its conditions hold, and every field that it names can be read.
    fn read(
        &self,
        answer: &Answer<'_>,
        home: Option<Country>,
        now: Timestamp,
    ) -> Option<(Remembered, Timestamp)> {
        let is_equal = |(field, expected): (&String, _)| answer.field(field) == Some(expected);
        let is_present = |field: &String| answer.field(field).is_some();
        if !self.equals.iter().all(is_equal) || self.absent.iter().any(is_present) {
            return None;
        }
        let mut result = Remembered::default();
        if let Some(AmountField { field, unit }) = &self.amount {
            let named = || {
                answer
                    .field_text(self.currency_field.as_ref()?)?
                    .parse()
                    .ok()
            };
            let currency = self.currency.or_else(named)?;
            let money =
                |field| Money::from_argument(answer.field_text(field)?, *unit, currency).ok();
            result.amount = Some(money(field)?);
            if let Some(fee) = &self.fee
                && !is_zero(answer.field(fee)?)
            {
                result.fee_minor = money(fee)?.amount_minor;
            }
        }
        if let Some(fields) = &self.payee {
            result.payee = Some(fields.read(answer, home).ok()?);
        }
        let mut valid_until = after(now, self.lasts);
        if let Some(field) = &self.expires {
            let text = answer.field_text(field)?;
            let in_seconds = || Timestamp::from_second(text.parse().ok()?).ok();
            valid_until = valid_until.min(text.parse().ok().or_else(in_seconds)?);
        }
        Some((result, valid_until))
    }

    fn check(&self) -> Result<(), &'static str> {
        let currencies =
            usize::from(self.currency.is_some()) + usize::from(self.currency_field.is_some());
        if currencies != usize::from(self.amount.is_some()) {
            Err("a remembered `amount` goes with either `currency` or `currency_field`")
        } else if self.fee.is_some() && self.amount.is_none() {
            Err("a remembered `fee` needs its `amount`")
        } else if self.lasts > MAX_LIFETIME {
            Err("`lasts` is at most 90d")
        } else {
            Ok(())
        }
    }
}

impl PayeeFields {
    fn read(&self, answer: &Answer<'_>, home: Option<Country>) -> Result<Payee, String> {
        let text_of = |field: &String| {
            let text = answer.field_text(field).map(str::trim);
            (text.filter(|text| !text.is_empty()).map(str::to_owned)).ok_or_else(String::new)
        };
        match self {
            Self::Phone(field) => phone(&text_of(field)?, None, home),
            Self::Account(FieldTemplate(template)) => template.fill(text_of),
        }
    }
}

impl ToolSpec {
    /// What the answer to the call `call` shows of the things that this tool remembers. For each,
    /// the first entry that can be read whole counts.
    pub fn sightings(
        &self,
        answer: &Answer<'_>,
        call: uuid::Uuid,
        home: Option<Country>,
        now: Timestamp,
    ) -> BTreeMap<ResultId, Sighting> {
        let mut sightings = BTreeMap::<ResultId, Sighting>::new();
        for spec in &self.remember {
            let mut look_at = |answer: &Answer<'_>| {
                let Some(id) = answer.field_text(&spec.id) else {
                    return;
                };
                let (kind, id) = (spec.kind.clone(), id.to_owned());
                let sighting = sightings.entry(ResultId { kind, id }).or_default();
                if sighting.is_none() {
                    *sighting = spec.read(answer, home, now).map(|(result, valid_until)| {
                        let call = spec.is_first_step.then_some(call);
                        (Remembered { call, ..result }, valid_until)
                    });
                }
            };
            match &spec.each {
                None => look_at(answer),
                Some(list) => (answer.items(list).iter().take(MAX_ITEMS))
                    .for_each(|item| look_at(&Answer::of_document(item))),
            }
        }
        sightings
    }

    /// Checks that each kind is both remembered and used, with the parts that its users need.
    pub(super) fn complete_earlier(&mut self, file: &ManifestFile) -> Result<(), String> {
        let entries = || file.entries();
        let is_single_payment = self.amount.is_some() && !self.pays_a_list();
        for spec in &mut self.remember {
            spec.check()?;
            let kind = &spec.kind;
            let mut completed = entries().filter_map(|entry| entry.completes.as_ref());
            spec.is_first_step = completed.any(|first| first.kind == *kind);
            if spec.is_first_step && (!is_single_payment || spec.each.is_some()) {
                return Err(format!(
                    "another tool completes `{kind}`, so only a tool that makes one payment can \
                     remember it"
                ));
            }
            let mut used = entries().flat_map(Self::kinds_used);
            if !used.any(|used| used == kind) {
                return Err(format!("no tool uses the `{kind}` that it remembers"));
            }
        }

        let remembered = || entries().flat_map(|entry| &entry.remember);
        if let Some(kind) =
            (self.kinds_used()).find(|kind| remembered().all(|spec| spec.kind != **kind))
        {
            let known = did_you_mean(kind, remembered().map(|spec| spec.kind.as_str()));
            return Err(format!("no tool remembers a `{kind}`{known}"));
        }
        let from = self.amount.as_ref().and_then(|amount| amount.from.as_ref());
        let payee_from = self.payee.as_ref().and_then(|payee| payee.earlier_kind());
        for spec in remembered() {
            let kind = Some(&spec.kind);
            if (kind == from && spec.amount.is_none())
                || (kind == payee_from && spec.payee.is_none())
            {
                return Err(format!(
                    "some `remember` of a `{}` lacks the amount or the payee that this tool takes \
                     from it",
                    spec.kind
                ));
            }
        }
        let mut changed = entries().filter_map(|entry| entry.changes.as_ref());
        self.pays_by_changeable_result =
            changed.any(|changed| [from, payee_from].contains(&Some(&changed.kind)));

        let mut named = self.changes.iter().chain(&self.completes);
        let cause = if named.any(|result| result.argument.list().is_some()) {
            "`changes` and `completes` name one result, and no list"
        } else if self.changes.is_some() && self.effect == Effect::Read {
            "a tool that `changes` something is no read"
        } else if self.completes.is_some()
            && (self.effect != Effect::Write
                || self.moves_money.is_some()
                || self.implicit_amount
                || self.outcomes.is_empty())
        {
            "a tool that `completes` a payment is a `write` with `outcomes`, and without \
             `moves_money` or `implicit_amount`"
        } else {
            return Ok(());
        };
        Err(cause.to_owned())
    }

    /// Whether a call names an earlier result.
    pub fn uses_earlier_results(&self) -> bool {
        self.kinds_used().next().is_some()
    }

    fn kinds_used(&self) -> impl Iterator<Item = &String> {
        let named = self.changes.iter().chain(&self.completes);
        (named.map(|result| &result.kind))
            .chain(self.amount.as_ref().and_then(|amount| amount.from.as_ref()))
            .chain(self.payee.as_ref().and_then(|payee| payee.earlier_kind()))
    }
}
