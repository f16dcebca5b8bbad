//! A reload loses and repeats no call, and divides all calls into those before and those after it.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use futures_util::future::{join, join_all};
use serde_json::json;

use super::{overall, reloads};
use crate::harness::{Bed, Client, MANIFEST, Upstream, eventually, phone};

const CALLERS: usize = 8;

fn busy_bed() -> Bed {
    let mut bed = Bed::new();
    bed.edit_profile(&[("_per_minute\": 60", "_per_minute\": 60000")]);
    bed.setup.daily_limit = "900,000 KES";
    bed
}

/// Pays 1 KES under each number, which is also the payee's, until `is_done`.
#[derive(Default)]
struct Load {
    made: AtomicUsize,
    is_done: AtomicBool,
}

impl Load {
    async fn run(&self, agent: &Client) {
        let caller = async || {
            while !self.is_done.load(Relaxed) {
                let number = self.made.fetch_add(1, Relaxed);
                let key = number.to_string();
                let (first, read) = join(agent.pay(&key, 1, number), agent.read()).await;
                assert_eq!(first.state(), "succeeded", "{first:?}");
                assert_eq!(read.state(), "succeeded", "{read:?}");
                let repeat = agent.pay(&key, 1, number).await;
                assert_eq!(repeat.id(), first.id(), "{repeat:?}");
            }
        };
        join_all((0..CALLERS).map(|_| caller())).await;
    }

    async fn some_more_calls(&self) {
        let wanted = self.made.load(Relaxed) + CALLERS;
        eventually("calls", async || self.made.load(Relaxed) >= wanted).await;
    }

    /// Returns how many payments there were.
    fn assert_each_ran_once(&self, banks: &[&Upstream]) -> usize {
        let made = self.made.load(Relaxed);
        let payments = banks.iter().flat_map(|bank| bank.calls_of("pay"));
        let mut paid: Vec<String> = payments
            .map(|arguments| arguments["to"].as_str().unwrap().to_owned())
            .collect();
        paid.sort();
        let asked: BTreeSet<String> = (0..made).map(phone).collect();
        assert_eq!(paid, Vec::from_iter(asked));
        assert_eq!(banks.iter().map(|bank| bank.reads()).sum::<usize>(), made);
        made
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_call_runs_once_while_budgets_manifests_and_upstreams_change() {
    let (mut bed, other_bank, load) = (busy_bed(), Upstream::start(), Load::default());
    bed.start().await;
    let agent = bed.mandated("agent").await;
    let editing = async {
        for round in 0..8 {
            load.some_more_calls().await;
            // A meter that is dropped and built again, and in between a limit alone.
            bed.setup.tables = match round % 4 {
                0 => String::new(),
                _ => overall(&format!("{} KES", 800_000 + round)),
            };
            if round % 2 == 0 {
                bed.write("bank.toml", format!("{MANIFEST}\n# {round}"));
            } else {
                bed.setup.bank_url = (round % 4 == 1).then(|| other_bank.url());
            }
            assert_eq!(bed.reload().await, "loaded");
        }
        load.some_more_calls().await;
        load.is_done.store(true, Relaxed);
    };
    join(load.run(&agent), editing).await;

    let made = load.assert_each_ran_once(&[&bed.bank, &other_bank]);
    assert!(bed.bank.executions() > 0 && other_bank.executions() > 0);
    for budget in ["daily", "overall"] {
        let spent = bed.spent(budget).await.replace(',', "");
        assert_eq!(spent, format!("{made} KES"), "{budget}");
    }
    assert_eq!(reloads(&bed).await.len(), 8);
    bed.lango(&["audit", "verify"]).await.ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn sighup_reloads_the_real_gateway_under_load() {
    let (mut bed, other_bank, load) = (busy_bed(), Upstream::start(), Load::default());
    bed.spawn(&[]).await;
    let agent = bed.mandated("agent").await;
    let editing = async {
        for round in 1..=4 {
            load.some_more_calls().await;
            let before = bed.config_health().await;
            bed.setup.tables = overall(&format!("{} KES", 800_000 + round));
            bed.setup.bank_url = (round % 2 == 1).then(|| other_bank.url());
            bed.write_config();
            let process = bed.process.as_ref().unwrap();
            process.signal("HUP").await;
            // Only the signal is answered in these words.
            let answers = || process.output().matches("on disk is in force").count();
            eventually("the signal's answer", async || answers() == round).await;
            assert_ne!(bed.config_health().await, before);
        }
        load.some_more_calls().await;
        load.is_done.store(true, Relaxed);
    };
    join(load.run(&agent), editing).await;

    let made = load.assert_each_ran_once(&[&bed.bank, &other_bank]);
    assert!(other_bank.executions() > 0);
    let spent = bed.spent("overall").await.replace(',', "");
    assert_eq!(spent, format!("{made} KES"));
    let process = bed.process.as_mut().unwrap();
    process.terminate().await;
    assert!(process.exit().await.success(), "{}", process.output());
}

#[tokio::test]
async fn a_call_that_was_checked_before_a_reload_is_admitted_by_the_new_configuration_alone() {
    // The bank does not answer this look-up until it is released, and admission waits for it.
    const SLOW_LOOK_UP: &str = "[tools.quote]\nset = { note = 'slow' }\n\
        looks_up = { payee = { phone = 'to', country = 'KE' }, name = ['name'] }";
    let mut bed = Bed::with(|bed| {
        let schema = json!({ "type": "object", "properties": { "to": {}, "note": {} } });
        let mut books = bed.bank.books();
        let quote = books.tools.iter_mut().find(|tool| tool["name"] == "quote");
        quote.unwrap()["inputSchema"] = schema;
        bed.write("bank.toml", MANIFEST.replace("[tools.quote]", SLOW_LOOK_UP));
    })
    .await;
    let (agent, frugal) = (bed.mandated("agent").await, bed.mandated("frugal").await);
    let (other_bank, first_bank) = (Upstream::start(), bed.bank.books().tools.clone());
    other_bank.books().tools = first_bank;
    other_bank.release();

    let calls = [
        agent.pay("over-the-limit", 600, 1),
        agent.pay("over-the-budget", 400, 2),
        frugal.pay("fits", 100, 3),
    ];
    let (replies, ()) = join(join_all(calls), async {
        eventually("the look-ups", async || bed.bank.reads() == 3).await;
        bed.edit_profile(&[("\"250,000 KES\"", "\"500 KES\"")]);
        bed.setup.tables = overall("300 KES");
        bed.setup.bank_url = Some(other_bank.url());
        assert_eq!(bed.reload().await, "loaded");
        bed.bank.release();
    })
    .await;

    assert_eq!(replies[0].codes(), ["PAYMENT_LIMIT"]);
    assert_eq!(replies[1].status, 402, "{:?}", replies[1]);
    assert_eq!(replies[2].state(), "succeeded");
    assert_eq!((bed.bank.executions(), other_bank.executions()), (0, 1));
    assert_eq!(bed.events("refused").await.len(), 2);
}
