//! `lango policy replay`.

use std::path::PathBuf;

use anyhow::ensure;
use clap::Args;

use super::load;
use crate::base::progress;
use crate::cli::Options;
use crate::cli::output::{or_dash, show, table};
use crate::evidence::replay::{self, ReplayReport, Sum, Survey};
use crate::model::money::Money;
use crate::server::config::Config;

/// 1 is any failure, and 2 a wrong command line.
const EXIT_CHANGED: i32 = 3;

#[derive(Args)]
#[command(
    after_help = "Exits with 0 if no decision would change, 3 if any would, and 1 if it could not tell."
)]
pub struct Replay {
    /// The policy folder that would replace the configured one
    #[arg(long, value_name = "DIR")]
    candidate: PathBuf,
    /// Compare calls from earlier revisions with their records too, and not with the policy in force
    #[arg(long)]
    as_recorded: bool,
}

impl Replay {
    pub fn run(self, config: &Config, options: &Options) -> anyhow::Result<()> {
        let (candidate, policy) = load(config, Some(&self.candidate))?;
        let store = config.store()?;
        let survey = Survey::of(&store)?;
        // The configured folder is the policy in force only if the log says so. In CI it is often the candidate.
        let configured = crate::cli::trajectories::policy_of(config, None).ok();
        let in_force = match survey.in_force.as_deref().filter(|_| !self.as_recorded) {
            Some(revision) if revision == policy.revision() => Some(&candidate),
            revision => configured
                .as_ref()
                .filter(|bundle| revision == Some(&bundle.revision())),
        };
        let bar = progress::bar(survey.records, "records");
        let report = replay::run(&store, &candidate, in_force, |records| bar.inc(records));
        bar.finish_and_clear();

        let report = report?;
        show(options, &report, render)?;
        ensure!(
            report.decisions > 0,
            "the audit log has no decision to replay, so nothing was compared"
        );
        if report.changed.calls > 0 {
            std::process::exit(EXIT_CHANGED);
        }
        Ok(())
    }
}

fn money(sum: &Sum) -> String {
    let amounts = [(&sum.paid_minor, ""), (&sum.collected_minor, " in")]
        .into_iter()
        .flat_map(|(sums, way)| {
            sums.iter().map(move |(&currency, &amount_minor)| {
                format!(
                    "{}{way}",
                    Money {
                        amount_minor,
                        currency
                    }
                )
            })
        });
    or_dash(amounts.reduce(|all, next| format!("{all}; {next}")))
}

fn render(report: &ReplayReport) -> String {
    let ReplayReport {
        calls,
        decisions,
        candidate_revision,
        already_different,
        skipped,
        changed,
        findings_only,
        ..
    } = report;
    let baseline = report
        .baseline_revision
        .as_ref()
        .map_or("their records".to_owned(), |revision| {
            format!("revision {revision}, which is in force")
        });
    let mut text = format!(
        "Replayed under revision {candidate_revision}, against {baseline}. Calls: {calls}; decisions: {decisions}.\n"
    );
    if *already_different > 0 {
        text += &format!(
            "The policy in force already makes {already_different} of the decisions otherwise than recorded; see --as-recorded.\n"
        );
    }
    if *skipped > 0 {
        text +=
            &format!("Skipped {skipped} decisions whose input was erased, or too long to keep.\n");
    }
    if report.without_period_totals > 0 {
        text += &format!(
            "{} decisions were recorded without the totals of the week and the month, so rules that read those were not tried on them.\n",
            report.without_period_totals
        );
    }
    if !report.by_rule.is_empty() {
        let by_rule = report.by_rule.iter().map(|row| {
            let (fired, sum) = (&row.finding, &row.sum);
            let code = match (fired.approvals.unwrap_or(1), &fired.approvers) {
                (count, Some(group)) => format!("{} ({count} of {group})", fired.code),
                (1, None) => fired.code.clone(),
                (2, None) => format!("{} (two people)", fired.code),
                (count, None) => format!("{} ({count} people)", fired.code),
            };
            let rule = format!("{}.{}", fired.package, fired.rule);
            [
                rule,
                code,
                row.firing.to_string(),
                sum.calls.to_string(),
                money(sum),
                or_dash(sum.examples.first()),
            ]
        });
        text += &format!(
            "\n{}\n",
            table(
                ["RULE", "CODE", "FIRING", "CALLS", "MONEY", "EXAMPLE"],
                by_rule,
                ""
            )
        );
    }
    if *findings_only > 0 {
        text +=
            &format!("\n{findings_only} calls would keep their decision, with other findings.\n");
    }
    if changed.calls == 0 {
        return format!("{text}\nNo decision would change.");
    }
    let by_decision = report.by_decision.iter().map(|row| {
        [
            row.from.to_string(),
            row.to.to_string(),
            row.sum.calls.to_string(),
            money(&row.sum),
        ]
    });
    let total = [
        String::from("total"),
        String::new(),
        changed.calls.to_string(),
        money(changed),
    ];
    format!(
        "{text}\n{}",
        table(
            ["DECISION", "WOULD BE", "CALLS", "MONEY"],
            by_decision.chain([total]),
            ""
        )
    )
}
