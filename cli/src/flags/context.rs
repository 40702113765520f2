//! The flags that every command takes, and the connection that they describe.

use std::ffi::OsString;
use std::time::Duration;

use withy_client::{Client, Options, Tls};
use withy_transfer::FormulaGuard;

use crate::exit::Failure;
use crate::output::Output;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Context {
    /// Any nodes of the cluster; a dead one is skipped
    #[arg(long, global = true, env = "WITHY_ENDPOINTS", value_name = "ADDR,..")]
    #[arg(value_delimiter = ',', default_value = "127.0.0.1:7440")]
    pub endpoints: Vec<String>,

    /// The form of results
    #[arg(
        long,
        global = true,
        value_enum,
        default_value = "table",
        value_name = "FORM"
    )]
    pub output: Output,

    /// In CSV, write no ' before text that a spreadsheet would run as a formula, and on import take
    /// none off
    #[arg(long, global = true)]
    pub verbatim: bool,

    /// The most time for each request, retries included, such as 500ms or 1m [default: 10s]
    #[arg(long, global = true, value_name = "TIME", value_parser = parse_duration)]
    pub timeout: Option<Duration>,

    /// The CA's certificate, for a cluster with TLS
    #[arg(long, global = true, env = "WITHY_CA_CERT", value_name = "FILE")]
    ca_cert: Option<OsString>,

    /// A token's secret, sent only with --ca-cert. Other users can see a flag, so prefer the
    /// variable
    #[arg(long, global = true, env = "WITHY_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

impl Context {
    /// The most time for one request.
    pub fn request_time(&self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    /// The formula guard for CSV, for a command that was or was not given `--spreadsheet-safe`.
    pub fn guard(&self, spreadsheet_safe: bool) -> Result<FormulaGuard, Failure> {
        match (self.verbatim, spreadsheet_safe) {
            (true, true) => Err(Failure::usage(
                "--verbatim and --spreadsheet-safe are opposites; give one of them",
            )),
            (true, false) => Ok(FormulaGuard::Off),
            (false, true) => Ok(FormulaGuard::Strict),
            (false, false) => Ok(FormulaGuard::Narrow),
        }
    }

    /// Connects as the flags say.
    pub async fn connect(&self) -> Result<Client, Failure> {
        Ok(self.connect_with(self.options()?).await?)
    }

    /// The token is sent only over TLS.
    pub fn options(&self) -> Result<Options, Failure> {
        let mut options = Options::default().timeout(self.request_time());
        if let Some(file) = self.ca_cert.as_ref().filter(|file| !file.is_empty()) {
            options = options
                .tls(Tls::trusting(file)?)
                .token(self.token.as_deref().unwrap_or_default());
        }
        Ok(options)
    }

    /// Those of a client that reads in `zone` first.
    pub fn options_in(&self, zone: Option<&str>) -> Result<Options, Failure> {
        Ok(self.options()?.zone(zone.unwrap_or_default()))
    }

    /// Connects to `--endpoints`, with `options` in place of the other flags.
    pub async fn connect_with(&self, options: Options) -> withy_model::Result<Client> {
        let endpoints = self.endpoints.iter().filter(|it| !it.trim().is_empty());
        Client::connect_with(endpoints, options).await
    }
}

/// Reads a time above zero, such as `10s`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(time) if time.is_zero() => Err("the time must be above zero".to_owned()),
        Ok(time) => Ok(time),
        Err(cause) => Err(format!("{cause}; write a time such as 500ms, 10s or 2m")),
    }
}
