//! The `lango` command line.

mod accounts;
mod admin;
mod agents;
mod audit;
mod batches;
mod callbacks;
mod calls;
mod connect;
mod controls;
mod demo;
mod draft;
mod eval;
mod export;
mod init;
mod logging;
mod login;
mod nodes;
mod oscal;
mod output;
mod payees;
mod policy;
mod proof;
mod sandbox;
mod search;
mod serve;
mod statements;
mod store;
mod token;
pub(crate) mod trajectories;
mod upstream_login;
mod upstreams;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};
use url::Url;

use crate::server::api::views::FreezeTarget;
use crate::server::config::Config;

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
    /// The running gateway to act on, instead of the one at `listen`. You are LANGO_TOKEN, or else `lango login`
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
    /// Sign in through a browser, for the commands that act on a running gateway
    Login,
    /// End that sign-in
    Logout,
    /// Add, list, reset and remove people
    #[command(subcommand)]
    Users(accounts::Users),
    /// List agents, and revoke their tokens
    #[command(subcommand)]
    Agents(agents::Agents),
    /// Add OAuth clients, and revoke what clients were granted
    #[command(subcommand)]
    Clients(accounts::Clients),
    /// See and decide the calls that wait for a person
    #[command(subcommand)]
    Holds(calls::Holds),
    /// Upload a sheet of payments to be approved as one, and follow its rows
    #[command(subcommand)]
    Batches(batches::Batches),
    /// See side-effect calls, and settle those whose end is not known
    #[command(subcommand)]
    Payments(calls::Payments),
    /// Reconcile providers' statements, and find money that bypassed Lango
    #[command(subcommand)]
    Statements(statements::Statements),
    /// List the newest callbacks from providers, and what became of each
    Callbacks,
    /// Grant and revoke standing approvals
    #[command(subcommand)]
    Mandates(controls::Mandates),
    /// Mark payees as known from before Lango
    #[command(subcommand)]
    Payees(payees::Payees),
    /// Show what is spent and what is left
    Budgets,
    /// Stop side effects: all, one agent's, or those to one upstream
    Freeze(FreezeTarget),
    /// Lift a freeze
    Unfreeze(FreezeTarget),
    /// Add upstreams, see their health, and review their changed tools
    #[command(subcommand)]
    Upstreams(upstreams::Upstreams),
    /// List the running nodes. Fails if one has an edit that is not in force, or if they differ
    Nodes,
    /// Work on the Rego policy
    #[command(subcommand)]
    Policy(policy::PolicyCommand),
    /// Run golden trajectories through a throwaway gateway and the sandbox
    Eval(eval::Eval),
    /// Verify, export and checkpoint the audit log, and erase personal data
    #[command(subcommand)]
    Audit(audit::Audit),
    /// Back up the store, or move it to PostgreSQL
    #[command(subcommand)]
    Store(store::StoreCommand),
    /// Turn the audit log into OSCAL documents for auditors
    #[command(subcommand)]
    Oscal(oscal::Oscal),
    /// Print the script that completes `lango` in a shell
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let Cli { command, options } = Cli::parse();
    let outcome = tokio::runtime::Runtime::new()
        .map_err(anyhow::Error::from)
        .and_then(|runtime| {
            let outcome = runtime.block_on(run(command, &options));
            // A read of standard input cannot be interrupted, and must not delay the exit.
            runtime.shutdown_background();
            outcome
        });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if output::is_broken_pipe(&error) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {}", output::plain_lines(&format!("{error:#}")));
            error
                .downcast_ref::<calls::Unpaid>()
                .map_or(ExitCode::FAILURE, |unpaid| ExitCode::from(*unpaid as u8))
        }
    }
}

async fn run(command: Command, options: &Options) -> anyhow::Result<()> {
    match command {
        Command::Demo(demo) => demo.run().await,
        Command::Init { dir } => init::run(&dir),
        Command::Serve => serve::serve(options).await,
        Command::Check => serve::check(options),
        Command::Sandbox { listen } => sandbox::run(listen).await,
        Command::Connect { endpoint } => connect::run(endpoint).await,
        Command::Token(token) => token.run(options),
        Command::Login => login::login(options).await,
        Command::Logout => login::logout(options).await,
        Command::Users(users) => users.run(options).await,
        Command::Agents(agents) => agents.run(options).await,
        Command::Clients(clients) => clients.run(options).await,
        Command::Holds(holds) => holds.run(options).await,
        Command::Batches(batches) => batches.run(options).await,
        Command::Payments(payments) => payments.run(options).await,
        Command::Statements(statements) => statements.run(options).await,
        Command::Callbacks => callbacks::list(options).await,
        Command::Mandates(mandates) => mandates.run(options).await,
        Command::Payees(payees) => payees.run(options).await,
        Command::Budgets => controls::budgets(options).await,
        Command::Freeze(target) => controls::set_freeze(options, "freeze", &target).await,
        Command::Unfreeze(target) => controls::set_freeze(options, "unfreeze", &target).await,
        Command::Upstreams(upstreams) => upstreams.run(options).await,
        Command::Nodes => nodes::list(options).await,
        Command::Policy(policy) => policy.run(options).await,
        Command::Eval(eval) => eval.run(options).await,
        Command::Audit(audit) => audit.run(options).await,
        Command::Store(store) => store.run(options).await,
        Command::Oscal(oscal) => oscal.run(options),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "lango", &mut script);
            output::say(String::from_utf8(script)?)
        }
    }
}
