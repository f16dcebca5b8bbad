//! Drives the ledger through seeded random histories, and checks it against a model of the promises.

mod world;

use proptest::prelude::{Just, ProptestConfig, Strategy, any, prop_oneof, proptest};
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::state::State;
use world::World;

/// `call` picks among the calls made so far.
#[derive(Clone, Debug)]
enum Step {
    Ask {
        agent: usize,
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
    Resume {
        call: usize,
    },
    /// The upstream's answer to a dispatch; `None` means that it was never sent.
    Answer {
        call: usize,
        state: Option<State>,
    },
    Settle {
        call: usize,
        state: State,
    },
    /// A callback about a call that has no status tool.
    Report {
        call: usize,
        state: State,
        is_signed: bool,
    },
    Wait {
        seconds: u64,
    },
    Crash,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let call = || 0..1000_usize;
    let end = || select(vec![State::Succeeded, State::Failed, State::Reversed]);
    let states = vec![None, Some(State::Succeeded), Some(State::Pending), Some(State::Failed), Some(State::Unknown)];
    let step = prop_oneof![
        6 => (0..2_usize, 0..12_u8, select(vec![100, 250, 400]), 0..3_u8)
            .prop_map(|(agent, key, amount, people)| Step::Ask { agent, key, amount, people }),
        6 => (call(), select(vec!["a", "ann", "bob"])).prop_map(|(call, person)| Step::Approve { call, person }),
        1 => call().prop_map(|call| Step::Deny { call }),
        6 => call().prop_map(|call| Step::Resume { call }),
        6 => (call(), select(states)).prop_map(|(call, state)| Step::Answer { call, state }),
        3 => (call(), end()).prop_map(|(call, state)| Step::Settle { call, state }),
        4 => (call(), end(), any::<bool>()).prop_map(|(call, state, is_signed)| Step::Report { call, state, is_signed }),
        2 => select(vec![1, 100, 30_000]).prop_map(|seconds| Step::Wait { seconds }),
        1 => Just(Step::Crash),
    ];
    proptest::collection::vec(step, 1..120)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(402), failure_persistence: None, ..ProptestConfig::with_cases(120) })]

    #[test]
    fn no_history_pays_twice_overspends_or_loses_money(steps in steps()) {
        let mut world = World::new();
        for step in steps {
            world.take(step);
            world.check();
        }
    }
}
