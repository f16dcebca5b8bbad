//! The `--totp` and `--pin` options, and reading a secret without echo.

use std::io::IsTerminal;

use anyhow::ensure;
use clap::Args;

use crate::identity::people::Offered;

#[derive(Args)]
#[command(next_help_heading = "Proof that it is you [default: a recent sign-in]")]
pub struct ProofArgs {
    /// The code that your authenticator app shows
    #[arg(long, value_name = "CODE", conflicts_with = "pin")]
    totp: Option<String>,
    /// Ask for your PIN
    #[arg(long)]
    pin: bool,
}

impl ProofArgs {
    pub fn offered(self) -> anyhow::Result<Offered> {
        let pin = self.pin.then(|| read_secret("PIN")).transpose()?;
        Ok(Offered {
            totp: self.totp.map(Into::into),
            pin: pin.map(Into::into),
            passkey: None,
        })
    }
}

/// Reads a secret from standard input. An argument would be visible to other users and in shell
/// history.
pub fn read_secret(name: &str) -> anyhow::Result<String> {
    let typed = match std::io::stdin() {
        terminal if terminal.is_terminal() => rpassword::prompt_password(format!("{name}: "))?,
        pipe => pipe.lines().next().transpose()?.unwrap_or_default(),
    };
    ensure!(!typed.trim().is_empty(), "no value was given for {name}");
    Ok(typed.trim().to_owned())
}
