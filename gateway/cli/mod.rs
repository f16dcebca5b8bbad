//! The `lango` command line.

mod admin;
mod audit;
mod callbacks;
mod calls;
mod connect;
mod controls;
mod demo;
mod draft;
mod init;
mod output;
mod policy;
mod serve;
mod store;
mod token;
mod upstreams;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use url::Url;

use crate::api::views::FreezeTarget;
use crate::config::Config;

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

#[derive(Args)]
#[command(next_help_heading = "Common options")]
struct Options {
    /// The configuration file
    #[arg(long, global = true, default_value = "lango.toml", value_name = "FILE")]
    config: PathBuf,
    /// The running gateway to act on, instead of the one at `listen`. The token comes from LANGO_TOKEN
    #[arg(long, global = true, env = "LANGO_URL")]
    url: Option<Url>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

impl Options {
    fn config(&self) -> anyhow::Result<Config> {
        Ok(Config::read(&self.config)?)
    }
}

#[derive(Subcommand)]
enum Command {
    /// Watch a scripted agent pay through a throwaway gateway, then try it yourself
    Demo(demo::Demo),
    /// Write a configuration that runs as it is, against the sandbox
    Init {
        #[arg(default_value = ".")]
        dir: PathBuf,
    },
    /// Run the gateway
    Serve,
    /// Check the configuration, profile, manifests and policy, without starting anything
    Check,
    /// Run the simulated payment server, on standard input and output
    Sandbox {
        /// Serve Streamable HTTP on this loopback address instead
        #[arg(long)]
        listen: Option<SocketAddr>,
    },
    /// Bridge standard input and output to a gateway, for hosts that only start commands
    Connect {
        /// Such as http://127.0.0.1:8402/mcp. The token comes from LANGO_TOKEN
        #[arg(value_name = "URL")]
        endpoint: Url,
    },
    /// Print a token from the embedded issuer
    Token(token::Token),
    /// See and decide the calls that wait for a person
    #[command(subcommand)]
    Holds(calls::Holds),
    /// See side-effect calls, and settle those whose end is not known
    #[command(subcommand)]
    Payments(calls::Payments),
    /// List the newest callbacks from providers, and what became of each
    Callbacks,
    /// Grant and revoke standing approvals
    #[command(subcommand)]
    Mandates(controls::Mandates),
    /// Show what is spent and what is left
    Budgets,
    /// Stop side effects: all, one agent's, or those to one upstream
    Freeze(FreezeTarget),
    /// Lift a freeze
    Unfreeze(FreezeTarget),
    /// Add upstreams, see their health, and review their changed tools
    #[command(subcommand)]
    Upstreams(upstreams::Upstreams),
    /// Work on the Rego policy
    #[command(subcommand)]
    Policy(policy::PolicyCommand),
    /// Verify, export and checkpoint the audit log
    #[command(subcommand)]
    Audit(audit::Audit),
    /// Back up the store, or move it to PostgreSQL
    #[command(subcommand)]
    Store(store::StoreCommand),
}

pub fn main() -> ExitCode {
    let Cli { command, options } = Cli::parse();
    let outcome = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(run(command, &options));
        // A read of standard input cannot be interrupted, and must not delay the exit.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if output::reader_has_gone(&error) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {}", output::plain_lines(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

async fn run(command: Command, options: &Options) -> anyhow::Result<()> {
    match command {
        Command::Demo(demo) => demo.run().await,
        Command::Init { dir } => init::run(&dir),
        Command::Serve => serve::serve(options).await,
        Command::Check => serve::check(options),
        Command::Sandbox { listen } => crate::sandbox::run(listen).await,
        Command::Connect { endpoint } => connect::run(endpoint).await,
        Command::Token(token) => token.run(options),
        Command::Holds(holds) => holds.run(options).await,
        Command::Payments(payments) => payments.run(options).await,
        Command::Callbacks => callbacks::list(options).await,
        Command::Mandates(mandates) => mandates.run(options).await,
        Command::Budgets => controls::budgets(options).await,
        Command::Freeze(target) => controls::set_freeze(options, "freeze", &target).await,
        Command::Unfreeze(target) => controls::set_freeze(options, "unfreeze", &target).await,
        Command::Upstreams(upstreams) => upstreams.run(options).await,
        Command::Policy(policy) => policy.run(options),
        Command::Audit(audit) => audit.run(options),
        Command::Store(store) => store.run(options),
    }
}
