//! A seeded simulation: several nodes, random histories and a fault at any step, against a model of
//! the promises.
//!
//! `history` generates steps. `world` turns each into a batch of commands, which `driver` runs on
//! the real ledger and `model` predicts. The store is reached only through `Ledger` and `Tx`.

mod auditor;
mod batches;
mod command;
mod driver;
mod history;
mod model;
mod policy;
mod setup;
mod situations;
mod world;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use proptest::prelude::Strategy;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use world::World;

const STEPS_IN_CI: u32 = 7_000;

fn setting(name: &str, default: u32) -> u32 {
    std::env::var(name).map_or(default, |text| {
        text.replace(['_', ','], "").parse().expect(name)
    })
}

#[test]
fn no_history_pays_twice_overspends_or_loses_a_record() {
    let wanted = setting("LANGO_SIMULATION_STEPS", STEPS_IN_CI);
    let seed = setting("LANGO_SIMULATION_SEED", 402);
    let mut runner = TestRunner::new(Config {
        rng_seed: RngSeed::Fixed(seed.into()),
        failure_persistence: None,
        max_shrink_iters: setting("PROPTEST_MAX_SHRINK_ITERS", 2000),
        ..Config::with_cases(wanted)
    });
    let taken = Cell::new(0);
    let reached = RefCell::new(BTreeMap::new());
    let histories = (select(&[1, 2, 3, 3]), history::steps());
    while taken.get() < wanted {
        let history = histories.new_tree(&mut runner).unwrap();
        // A history that fails is shrunk to the few steps that show it.
        let outcome = runner.run_one(history, |(nodes, steps)| {
            let mut world = World::new(nodes);
            for step in &steps {
                taken.set(taken.get() + 1);
                world.take(step);
            }
            for situation in world.finish() {
                *reached.borrow_mut().entry(situation).or_insert(0_u64) += 1;
            }
            Ok(())
        });
        outcome.unwrap_or_else(|failure| panic!("a history failed with seed {seed}: {failure}"));
    }
    let reached = reached.into_inner();
    println!("{} steps reached: {reached:#?}", taken.get());
    let mut missed = situations::REQUIRED.to_vec();
    missed.retain(|situation| !reached.contains_key(*situation));
    assert!(missed.is_empty(), "no history reached {missed:#?}");
}
