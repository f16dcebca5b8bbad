//! A seeded simulation: several nodes, random histories and a fault at any step, against a model of
//! the promises.

mod cast;
mod evidence;
mod model;
mod world;

use std::cell::RefCell;
use std::collections::BTreeMap;

use proptest::prelude::{Just, Strategy, any, prop_oneof};
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::model::state::State;
use crate::store::faulty::Fault;

use world::World;

const STEPS_IN_CI: u64 = 10_000;
const LONGEST_HISTORY: usize = 200;

/// What a step asks of its node. `call` and `flight` pick among those that there are.
#[derive(Clone, Copy, Debug)]
enum Action {
    Ask {
        agent: &'static str,
        key: u8,
        amount: i64,
        people: u8,
    },
    Approve {
        call: usize,
        person: &'static str,
    },
    Deny {
        call: usize,
    },
    Cancel {
        call: usize,
        agent: &'static str,
    },
    Resume {
        call: usize,
    },
    Answer {
        flight: usize,
        answer: Answer,
    },
    Settle {
        call: usize,
        state: State,
        person: &'static str,
    },
    /// A callback about a call that has no status tool.
    ProviderReport {
        call: usize,
        state: State,
        is_signed: bool,
    },
    /// A free read, whose record follows with a later commit.
    Read,
    Freeze(bool),
    Wait {
        seconds: i64,
        sweeps: bool,
    },
    /// `kill -9`, and a start with one of the sets of budgets.
    Crash {
        budgets: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Answer {
    NotSent,
    /// The upstream's real answer may yet follow.
    TimedOut,
    Said(State),
}

#[derive(Clone, Copy, Debug)]
struct SimulationStep {
    node: usize,
    action: Action,
    fault: Fault,
}

fn actions() -> impl Strategy<Value = Action> {
    let (call, agent, person) = (
        || 0..1000_usize,
        || select(&cast::AGENTS),
        || select(&["a", "ann", "bob"]),
    );
    let end = || select(&[State::Succeeded, State::Failed, State::Reversed]);
    let answer = prop_oneof![
        2 => Just(Answer::NotSent),
        1 => Just(Answer::TimedOut),
        4 => select(&[State::Succeeded, State::Pending, State::Failed, State::Unknown]).prop_map(Answer::Said),
    ];
    prop_oneof![
        14 => (agent(), 0..24_u8, select(&[100, 100, 250, 400]), 0..3_u8)
            .prop_map(|(agent, key, amount, people)| Action::Ask { agent, key, amount, people }),
        12 => (call(), person()).prop_map(|(call, person)| Action::Approve { call, person }),
        1 => call().prop_map(|call| Action::Deny { call }),
        1 => (call(), agent()).prop_map(|(call, agent)| Action::Cancel { call, agent }),
        10 => call().prop_map(|call| Action::Resume { call }),
        9 => (call(), answer).prop_map(|(flight, answer)| Action::Answer { flight, answer }),
        4 => (call(), end(), person()).prop_map(|(call, state, person)| Action::Settle { call, state, person }),
        4 => (call(), end(), any::<bool>()).prop_map(|(call, state, is_signed)| Action::ProviderReport { call, state, is_signed }),
        3 => Just(Action::Read),
        1 => proptest::bool::weighted(0.2).prop_map(Action::Freeze),
        4 => (select(&[1, 30, 60, 3000, 30_000]), any::<bool>()).prop_map(|(seconds, sweeps)| Action::Wait { seconds, sweeps }),
        2 => (0..cast::BUDGETS.len()).prop_map(|budgets| Action::Crash { budgets }),
    ]
}

fn steps() -> impl Strategy<Value = Vec<SimulationStep>> {
    // Most transactions are short, and the longest has about forty statements.
    let place = || prop_oneof![0..10_u32, 0..40_u32];
    let fault = prop_oneof![
        15 => Just(Fault::None),
        1 => place().prop_map(Fault::Statement),
        1 => place().prop_map(Fault::Connection),
        3 => Just(Fault::Acknowledgement),
    ];
    let step = (0..3_usize, actions(), fault).prop_map(|(node, action, fault)| SimulationStep {
        node,
        action,
        fault,
    });
    proptest::collection::vec(step, 1..=LONGEST_HISTORY)
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| {
        text.replace(['_', ','], "").parse().expect(name)
    })
}

#[test]
fn no_history_pays_twice_overspends_or_loses_a_record() {
    let (wanted, seed) = (
        setting("LANGO_SIMULATION_STEPS", STEPS_IN_CI),
        setting("LANGO_SIMULATION_SEED", 402),
    );
    let (taken, moves) = (RefCell::new(0), RefCell::new(BTreeMap::new()));
    let config = Config {
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_iters: 2000,
        ..Config::with_cases(u32::try_from(wanted).unwrap())
    };
    let mut runner = TestRunner::new(config);
    let histories = (select(&[1, 2, 3, 3]), steps());
    while *taken.borrow() < wanted {
        let history = histories.new_tree(&mut runner).unwrap();
        // A history that fails is shrunk to the few steps that show it.
        let outcome = runner.run_one(history, |(nodes, steps)| {
            let mut world = World::new(nodes);
            for step in steps {
                *taken.borrow_mut() += 1;
                world.take(step);
            }
            for moved in world.recover() {
                *moves.borrow_mut().entry(moved).or_insert(0_u64) += 1;
            }
            Ok(())
        });
        outcome.unwrap_or_else(|failure| panic!("with seed {seed}: {failure}"));
    }
    let moves = moves.into_inner();
    println!(
        "{} steps, and these changes of state: {moves:#?}",
        taken.borrow()
    );
    // A simulation that no longer reaches the hard cases proves nothing.
    for rare in [
        "dispatched → queued",
        "queued → blocked",
        "held → expired",
        "unknown → failed",
        "failed → succeeded",
    ] {
        assert!(moves.contains_key(rare), "no call went {rare}");
    }
}
