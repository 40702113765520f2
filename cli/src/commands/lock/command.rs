//! The flags of `withy lock`, and the life of its lock: wait for it, run the command, release it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use tokio::signal::unix::SignalKind;
use tokio::time::timeout;
use withy_client::{LockGuard, LockOptions};

use super::job::Job;
use super::processes::is_ignored;
use crate::exit::{Failure, Signals};
use crate::flags::Context;
use crate::flags::negative_numbers::{ESCAPE, unescape};
use crate::output::progress;

/// The most time between SIGTERM and SIGKILL.
const LONGEST_GRACE: Duration = Duration::from_secs(5);
/// How long to try to release a lock that is lost, when the cluster is most likely out of reach.
const RELEASE_TIME_IF_LOST: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    /// The lock's name
    #[arg(value_parser = unescape)]
    name: String,

    /// How long the lock outlasts a holder that has died, from 1s to 24h
    #[arg(long, value_name = "TIME", default_value = "10s")]
    #[arg(allow_hyphen_values = true, value_parser = parse_lock_ttl)]
    ttl: Duration,

    /// Exit 1 if the lock is held, in place of waiting
    #[arg(long)]
    no_wait: bool,

    /// The command and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND")]
    words: Vec<OsString>,
}

/// The client checks the limits.
fn parse_lock_ttl(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text).map_err(|_| "write a time from 1s to 24h, such as 30s")
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let mut options = LockOptions::default().ttl(args.ttl);
    options.wait = !args.no_wait;
    let client = context.connect().await?;
    let mut signals = listen()?;
    let mut signal = 0;
    let interrupted = async {
        signal = signals.next().await;
    };
    let acquired = client.lock_until(&args.name, options, interrupted).await?;
    let Some(lock) = acquired else {
        return Err(Failure::Interrupted(signal));
    };

    let words: Vec<&OsStr> = args.words.iter().map(|word| unescaped(word)).collect();
    let outcome = supervise(&words, &lock, &mut signals).await;
    release(lock).await;
    match status_of(outcome?) {
        0 => Ok(()),
        status => Err(Failure::Command(status)),
    }
}

/// Catches the signals that would otherwise end this process and leave the command running.
fn listen() -> Result<Signals, Failure> {
    let mut kinds = vec![
        SignalKind::interrupt(),
        SignalKind::terminate(),
        SignalKind::quit(),
        SignalKind::user_defined1(),
        SignalKind::user_defined2(),
    ];
    // Under `nohup` it stays ignored, and the command inherits that.
    if !is_ignored(SignalKind::hangup().as_raw_value()) {
        kinds.push(SignalKind::hangup());
    }
    Ok(Signals::listen(&kinds)?)
}

/// A word of the command as it was typed. It need not be UTF-8, so it cannot go through `unescape`.
fn unescaped(word: &OsStr) -> &OsStr {
    let bytes = word.as_bytes();
    OsStr::from_bytes(bytes.strip_prefix(ESCAPE.as_bytes()).unwrap_or(bytes))
}

/// Runs the command to its end, or to that of the lock.
async fn supervise(
    words: &[&OsStr],
    lock: &LockGuard,
    signals: &mut Signals,
) -> Result<ExitStatus, Failure> {
    let mut job = Job::start(words, lock.fence())?;
    loop {
        // A loss comes first: a command that has ended meanwhile may have run without the lock.
        tokio::select! {
            biased;
            error = lock.lost() => {
                job.end(LONGEST_GRACE.min(lock.time_left() / 2)).await;
                return Err(Failure::Error(error));
            }
            status = job.wait() => return status.map_err(Failure::from),
            signal = signals.next() => job.pass_on(signal),
        }
    }
}

/// A lock that cannot be released passes on after its time, so that is no failure of the command.
async fn release(lock: LockGuard) {
    if !lock.is_held() {
        timeout(RELEASE_TIME_IF_LOST, lock.unlock()).await.ok();
    } else if let Err(error) = lock.unlock().await {
        progress::notice(format_args!(
            "the lock could not be released, and passes on after its time: {error}"
        ));
    }
}

/// As in a shell, it is 128 plus the signal's number for a command that a signal ended.
fn status_of(status: ExitStatus) -> u8 {
    let number = status.code().or(status.signal().map(|signal| 128 + signal));
    number.and_then(|it| u8::try_from(it).ok()).unwrap_or(1)
}
