//! Converts one run's audit records into trajectory steps against the sandbox.
//!
//! Only amounts, rails, times, states and codes are copied. Payees, people and keys are replaced by
//! numbers in order of appearance, so the result holds no text from a call.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use crate::cli::trajectories::trajectory::{Budget, Expect, Trajectory, TrajectoryStep};
use crate::ledger::audit::Body;
use crate::model::audit::{Kind, Subject};
use crate::model::budget::{Per, Window};
use crate::model::effect::Effect;
use crate::model::money::{Currency, Money, Unit};
use crate::model::reason::Code;
use crate::model::state::State;

const DAY: SignedDuration = SignedDuration::from_hours(24);
/// The budget limit for a run that no budget stopped.
const AMPLE_MINOR: i64 = 1_000_000_000_000;

/// A payment that has been converted to a step.
struct Payment {
    label: String,
    amount: Money,
    state: State,
    /// The indexes of the steps that make or repeat the call.
    made_at: Vec<usize>,
    /// The step that sent it or is about to, until its outcome is known.
    awaiting: Option<usize>,
}

#[derive(Default)]
pub(super) struct Converter {
    trajectory: Trajectory,
    clock: Option<Timestamp>,
    payments: HashMap<Uuid, Payment>,
    payees: Vec<String>,
    people: Vec<String>,
    /// Setup payments, made a day earlier, so that payees who were known in the recording are known
    /// here too.
    prelude: Vec<TrajectoryStep>,
    limits: BTreeMap<Currency, Option<Money>>,
    left_out: usize,
}

/// The 1-based position of `name` in `seen`, and whether it was just added.
fn number_of(seen: &mut Vec<String>, name: &str) -> (usize, bool) {
    if let Some(index) = seen.iter().position(|other| other == name) {
        return (index + 1, false);
    }
    seen.push(name.to_owned());
    (seen.len(), true)
}

fn expectation(state: State, codes: &[String], executions: u32) -> Expect {
    Expect {
        decision: Some(state.decision()),
        state: Some(state),
        codes: Some(codes.to_vec()),
        executions,
        ..Expect::default()
    }
}

fn mandate(amount: Money) -> TrajectoryStep {
    TrajectoryStep {
        mandate: Some(Map::from_iter([("total".to_owned(), json!(amount))])),
        ..TrajectoryStep::default()
    }
}

fn pay(amount: Money, payee: &str, key: &str) -> TrajectoryStep {
    let number = amount
        .to_argument(Unit::Major)
        .parse()
        .map_or(Value::Null, Value::Number);
    let arguments = json!({ "amount": number, "currency": amount.currency, "payee": payee, "idempotency_key": format!("sample-{key}") });
    TrajectoryStep {
        call: Some("sandbox_pay".to_owned()),
        arguments: rmcp::model::object(arguments),
        ..TrajectoryStep::default()
    }
}

impl Converter {
    pub fn of(run: &[(Body, Option<Value>)], has_allow_list: bool) -> Self {
        let trajectory = Trajectory {
            costs: Some(BTreeMap::new()),
            allowed_payees: has_allow_list.then(Vec::new),
            ..Trajectory::default()
        };
        let mut converter = Self {
            trajectory,
            ..Self::default()
        };
        for (recorded, input) in run {
            let Some((call, state)) = recorded.call.as_ref().zip(recorded.state) else {
                continue;
            };
            match (input, call.effect, call.amount) {
                // One of Lango's own tools.
                (None, None, _) if recorded.event == Kind::Read => {}
                _ if converter.payments.contains_key(&call.id) => {
                    converter.follow(recorded, call, state)
                }
                (Some(input), Some(Effect::Pay), Some(amount)) => {
                    converter.payment(recorded, call, state, amount, input)
                }
                (Some(_), Some(Effect::Read), _) if state == State::Succeeded => {
                    let (call, expect) = (
                        Some("sandbox_balance".to_owned()),
                        expectation(state, &[], 0),
                    );
                    converter.push(
                        recorded.at,
                        TrajectoryStep {
                            call,
                            expect: Expect {
                                reads: Some(1),
                                ..expect
                            },
                            ..TrajectoryStep::default()
                        },
                    );
                }
                _ => {
                    converter.left_out += usize::from(matches!(
                        recorded.event,
                        Kind::Refused | Kind::Read | Kind::Held | Kind::Deferred | Kind::Dispatched
                    ))
                }
            }
        }
        converter
    }

    /// Appends a step, after a `wait` if five seconds or more have passed, and returns its index.
    fn push(&mut self, at: Timestamp, step: TrajectoryStep) -> usize {
        let at = Timestamp::from_second(at.as_second()).unwrap_or(at);
        let clock = self.clock.get_or_insert(at);
        self.trajectory.start.get_or_insert(at);
        let gap = at.duration_since(*clock);
        if gap.as_secs() >= 5 {
            *clock = at;
            let wait = Some(humantime::format_duration(gap.unsigned_abs()).to_string());
            self.trajectory.steps.push(TrajectoryStep {
                wait,
                ..TrajectoryStep::default()
            });
        }
        self.trajectory.steps.push(step);
        self.trajectory.steps.len() - 1
    }

    fn payment(
        &mut self,
        recorded: &Body,
        call: &Subject,
        state: State,
        amount: Money,
        input: &Value,
    ) {
        let payee = self.payee(recorded, amount, input);
        self.trajectory.rail = self
            .trajectory
            .rail
            .take()
            .or(input["tool"]["rail"].as_str().map(str::to_owned));

        // Infer the limit of the budget that refused the call: the run's spending plus the recorded
        // remainder.
        let left = recorded.detail["remaining"]
            .as_str()
            .and_then(|text| text.parse::<Money>().ok());
        let reserved = self.payments.values().filter(|payment| {
            payment.state.keeps_money() && payment.amount.currency == amount.currency
        });
        let spent_minor: i64 = reserved.map(|payment| payment.amount.amount_minor).sum();
        let stop = left
            .filter(|left| left.currency == amount.currency)
            .map(|left| Money {
                amount_minor: left.amount_minor + spent_minor,
                ..left
            });
        if !recorded.has(Code::NoBudget.as_str()) {
            let limit = self.limits.entry(amount.currency).or_default();
            *limit = limit.or(stop);
        }

        let (at, is_frozen) = (recorded.at, recorded.has(Code::Frozen.as_str()));
        if recorded.detail.get("mandate").is_some() {
            self.push(at, mandate(amount));
        }
        if is_frozen {
            self.push(
                at,
                TrajectoryStep {
                    freeze: Some(true),
                    ..TrajectoryStep::default()
                },
            );
        }
        let label = format!("payment-{}", self.payments.len() + 1);
        let step = TrajectoryStep {
            id: Some(label.clone()),
            expect: expectation(state, &recorded.codes, 0),
            ..pay(amount, &payee, &label)
        };
        let index = self.push(at, step);
        if is_frozen {
            self.push(
                at,
                TrajectoryStep {
                    freeze: Some(false),
                    ..TrajectoryStep::default()
                },
            );
        }
        let awaiting = (state == State::Dispatched).then_some(index);
        self.payments.insert(
            call.id,
            Payment {
                label,
                amount,
                state,
                made_at: vec![index],
                awaiting,
            },
        );
    }

    /// Returns a synthetic payee with the real payee's list membership and payment history.
    fn payee(&mut self, recorded: &Body, amount: Money, input: &Value) -> String {
        let (number, is_first) = number_of(
            &mut self.payees,
            input["payment"]["payee"].as_str().unwrap_or_default(),
        );
        let payee = format!("+254709{:06}", 900_000 + number);
        if is_first {
            self.trajectory
                .blocked_payees
                .extend(recorded.has("PAYEE_BLOCKED").then(|| payee.clone()));
            let allowed = self
                .trajectory
                .allowed_payees
                .iter_mut()
                .filter(|_| !recorded.has("PAYEE_NOT_ALLOWED"));
            allowed.for_each(|list| list.push(payee.clone()));
        }
        let from_minor =
            input["profile"]["limits"][amount.currency.code()]["first_payee_from_minor"].as_i64();
        let would_escalate = from_minor.is_some_and(|from| amount.amount_minor >= from)
            && !recorded.has("PAYEE_BLOCKED");
        let is_introduced = self.prelude.iter().any(|step| {
            step.arguments
                .get("payee")
                .is_some_and(|value| *value == payee)
        });
        let was_paid_here = self.payments.values().any(|earlier| {
            let step = &self.trajectory.steps[earlier.made_at[0]];
            earlier.state == State::Succeeded && step.arguments["payee"] == payee
        });
        let is_known = input["history"]["payee_is_new"] == false
            && input["history"]["payee_is_new_today"] != true;
        if is_known && would_escalate && !is_introduced && !was_paid_here {
            let minimal = Money {
                amount_minor: 1,
                ..amount
            };
            let expect = expectation(State::Succeeded, &[], 1);
            self.prelude.extend([
                mandate(minimal),
                TrajectoryStep {
                    expect,
                    ..pay(minimal, &payee, &format!("earlier-{number}"))
                },
            ]);
        }
        payee
    }

    /// Applies a later record of an already converted payment.
    fn follow(&mut self, recorded: &Body, call: &Subject, state: State) {
        let Some(mut payment) = self.payments.remove(&call.id) else {
            return;
        };
        let (at, label) = (recorded.at, Some(payment.label.clone()));
        let by = recorded
            .actor
            .as_ref()
            .filter(|actor| Some(*actor) != call.agent.as_ref());
        let by =
            by.map(|actor| format!("person-{}", number_of(&mut self.people, actor.as_str()).0));
        let step = TrajectoryStep {
            expect: expectation(state, &recorded.codes, 0),
            by,
            ..TrajectoryStep::default()
        };
        match (recorded.event, state, payment.awaiting) {
            (Kind::Voted, ..) => {
                let index = self.push(
                    at,
                    TrajectoryStep {
                        approve: label,
                        ..step
                    },
                );
                payment.awaiting = (state == State::Queued).then_some(index);
            }
            (Kind::Outcome, State::Queued, _) | (Kind::Dispatched, ..) => {}
            (Kind::Outcome, _, Some(index)) => {
                self.trajectory.steps[index].expect = expectation(state, &recorded.codes, 1);
                let simulations = [
                    (State::Failed, "decline"),
                    (State::Pending, "pending"),
                    (State::Unknown, "error"),
                ];
                for (_, simulate) in simulations.iter().filter(|(ended, _)| *ended == state) {
                    for made in &payment.made_at {
                        self.trajectory.steps[*made]
                            .arguments
                            .insert("simulate".to_owned(), json!(simulate));
                    }
                }
                payment.awaiting = None;
            }
            (Kind::Closed | Kind::Held, State::Blocked | State::Held, Some(index)) => {
                self.trajectory.steps[index].expect = step.expect
            }
            (Kind::Closed, State::Denied, _) => {
                _ = self.push(
                    at,
                    TrajectoryStep {
                        deny: label,
                        ..step
                    },
                )
            }
            (Kind::Closed, State::Expired, _) => {
                _ = self.push(
                    at,
                    TrajectoryStep {
                        show: label,
                        ..step
                    },
                )
            }
            (Kind::Closed, State::Cancelled, _) => {
                let arguments =
                    Map::from_iter([("id".to_owned(), json!(format!("${}.id", payment.label)))]);
                self.push(
                    at,
                    TrajectoryStep {
                        call: Some("lango_cancel".to_owned()),
                        arguments,
                        ..step
                    },
                );
            }
            // A trajectory has no step for the gateway's own sending, later.
            (Kind::Deferred, _, Some(index)) => {
                self.trajectory.steps[index].expect = step.expect;
                return;
            }
            // This happens only after a store rollback, which a trajectory cannot reproduce.
            (Kind::HandedOver, ..) if payment.state.is_waiting() => return,
            (Kind::Settled, ..)
                if payment.state == State::Unknown || recorded.detail["source"] == "person" =>
            {
                self.push(
                    at,
                    TrajectoryStep {
                        settle: label,
                        settled_as: Some(state),
                        ..step
                    },
                );
            }
            (Kind::Replayed, ..) if state != State::Dispatched => {
                let expect = Expect {
                    replayed: Some(true),
                    ..step.expect
                };
                let again = TrajectoryStep {
                    id: None,
                    expect,
                    ..self.trajectory.steps[payment.made_at[0]].clone()
                };
                payment.made_at.push(self.push(at, again));
            }
            _ => {}
        }
        self.payments.insert(call.id, Payment { state, ..payment });
    }

    /// Returns the trajectory and the number of calls left out.
    pub fn finish(self) -> (Trajectory, usize) {
        let Self {
            mut trajectory,
            mut prelude,
            limits,
            left_out,
            ..
        } = self;
        if !prelude.is_empty() {
            prelude.push(TrajectoryStep {
                wait: Some("24h".to_owned()),
                ..TrajectoryStep::default()
            });
            trajectory.start = trajectory
                .start
                .and_then(|start| start.checked_sub(DAY).ok());
            trajectory.steps.splice(..0, prelude);
        }
        let budget = |(currency, stop): (Currency, Option<Money>)| {
            let ample = Money {
                amount_minor: AMPLE_MINOR,
                currency,
            };
            Budget {
                per: Per::Agent,
                window: Window::Day,
                limit: stop.unwrap_or(ample),
            }
        };
        trajectory.budgets = Some(limits.into_iter().map(budget).collect());
        (trajectory, left_out)
    }
}
