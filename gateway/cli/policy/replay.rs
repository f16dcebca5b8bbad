//! `lango policy replay`.

use std::path::PathBuf;

use anyhow::ensure;
use clap::Args;

use super::{Which, differences};
use crate::base::progress;
use crate::cli::Options;
use crate::cli::output::show;
use crate::evidence::replay::{self, ReplayReport, Survey};
use crate::server::config::Config;

#[derive(Args)]
#[command(after_help = differences::EXIT_CODES)]
pub struct Replay {
    /// The folder or OPA bundle that would replace the configured policy
    #[arg(long, value_name = "PATH", required_unless_present = "shadow")]
    candidate: Option<PathBuf>,
    /// Take `shadow_policies` as the candidate
    #[arg(long, conflicts_with = "candidate")]
    shadow: bool,
    /// Compare calls from earlier revisions with their records too, and not with the policy in force
    #[arg(long)]
    as_recorded: bool,
}

impl Replay {
    pub fn run(self, config: &Config, options: &Options) -> anyhow::Result<()> {
        let which = Which {
            policies: self.candidate,
            shadow: self.shadow,
        };
        let (candidate, policy) = which.load(config)?;
        let store = config.store()?;
        let survey = Survey::of(&store)?;
        // The configured policy is the policy in force only if the log says so. In CI it is often the candidate.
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
        differences::exit_if_changed(&report.differences);
        Ok(())
    }
}

fn render(report: &ReplayReport) -> String {
    let ReplayReport {
        decisions,
        candidate_revision,
        already_different,
        skipped,
        ..
    } = report;
    let calls = report.differences.calls;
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
    text + &differences::render(&report.differences)
}
