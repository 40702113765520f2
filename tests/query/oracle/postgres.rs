//! A PostgreSQL server of the test's own, reached through `psql` on a socket in a temporary folder.

use std::fs::File;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};

use crate::harness::{ensure, eventually};

/// PostgreSQL refuses to run as root, so root runs it as this user.
const NOBODY: u32 = 65_534;

/// Control characters, which no generated value holds.
const END: char = '\x1c';
const NULL: &str = "\x1d";
const ROW: char = '\x1e';
const CELL: char = '\x1f';

pub struct Postgres {
    server: Child,
    folder: TempDir,
}

pub struct Session {
    _psql: tokio::process::Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

pub struct Rows {
    /// The name and the type of each.
    pub columns: Vec<(String, String)>,
    pub rows: Vec<Vec<Option<String>>>,
}

#[derive(Debug)]
pub struct Refusal {
    pub sqlstate: String,
    pub message: String,
}

fn program(name: &str, folder: &Path) -> Command {
    let programs = std::env::var_os("WITHY_POSTGRES")
        .expect("WITHY_POSTGRES is the folder of PostgreSQL's programs");
    let mut command = Command::new(Path::new(&programs).join(name));
    command
        .env_clear()
        .env("PGHOST", folder)
        .env("PGUSER", "postgres")
        .current_dir(folder);
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

impl Postgres {
    pub async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path();
        if geteuid().is_root() {
            chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        // Text sorts by its bytes, as in withy, and has the letter cases of Unicode.
        let flags =
            "-D data -U postgres -A trust -E UTF8 --lc-collate=C --lc-ctype=C.UTF-8 --no-sync";
        let made = program("initdb", path)
            .args(flags.split(' '))
            .output()
            .unwrap();
        assert!(
            made.status.success(),
            "{}",
            String::from_utf8_lossy(&made.stderr)
        );
        let flags = "-D data -c listen_addresses= -c fsync=off -c jit=off -c timezone=UTC -c log_min_messages=fatal -k";
        let log = File::create(path.join("log")).unwrap();
        let server = program("postgres", path)
            .args(flags.split(' '))
            .arg(path)
            .stderr(log)
            .spawn()
            .unwrap();
        let postgres = Self { server, folder };
        eventually("PostgreSQL serves", async || {
            let probe = program("pg_isready", postgres.folder.path()).output()?;
            ensure(
                probe.status.success(),
                std::fs::read_to_string(postgres.folder.path().join("log")),
            )
        })
        .await;
        postgres
    }

    pub fn session(&self) -> Session {
        let mut command = tokio::process::Command::from(program("psql", self.folder.path()));
        command
            .args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only"])
            .env("PGCLIENTENCODING", "UTF8");
        command.args([
            format!("-F{CELL}"),
            format!("-R{ROW}"),
            format!("-Pnull={NULL}"),
        ]);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true);
        let mut psql = command.spawn().unwrap();
        let input = psql.stdin.take().unwrap();
        let output = BufReader::new(psql.stdout.take().unwrap());
        Session {
            _psql: psql,
            input,
            output,
        }
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Unlike a kill, this ends the server's own children too.
        kill_process(Pid::from_child(&self.server), Signal::QUIT).ok();
        self.server.wait().ok();
    }
}

impl Session {
    async fn next_part(&mut self) -> String {
        let mut part = Vec::new();
        self.output.read_until(END as u8, &mut part).await.unwrap();
        assert_eq!(part.pop(), Some(END as u8), "psql has ended");
        String::from_utf8(part).unwrap()
    }

    async fn send(
        &mut self,
        statement: &str,
        command: &str,
    ) -> Result<Vec<Vec<Option<String>>>, Refusal> {
        let script = format!(
            "{statement} {command}\n\\echo -n '{END}' :SQLSTATE :LAST_ERROR_MESSAGE '{END}'\n"
        );
        self.input.write_all(script.as_bytes()).await.unwrap();
        let table = self.next_part().await;
        let status = self.next_part().await;
        let (sqlstate, message) = status.trim_start().split_once(' ').unwrap();
        if sqlstate != "00000" {
            return Err(Refusal {
                sqlstate: sqlstate.to_owned(),
                message: message.trim().to_owned(),
            });
        }
        let cells = |row: &str| {
            row.split(CELL)
                .map(|cell| (cell != NULL).then(|| cell.to_owned()))
                .collect()
        };
        Ok(table
            .strip_suffix('\n')
            .map_or(Vec::new(), |rows| rows.split(ROW).map(cells).collect()))
    }

    pub async fn execute(&mut self, statement: &str) {
        self.send(statement, r"\g")
            .await
            .unwrap_or_else(|refusal| panic!("{statement}: {refusal:?}"));
    }

    /// Runs a statement of any kind. Returns its rows, and how many it gave or wrote.
    pub async fn run(
        &mut self,
        statement: &str,
    ) -> Result<(Vec<Vec<Option<String>>>, u64), Refusal> {
        let rows = self.send(statement, r"\g").await?;
        let script = format!("\\echo -n :ROW_COUNT '{END}'\n");
        self.input.write_all(script.as_bytes()).await.unwrap();
        let count = self.next_part().await.trim().parse().unwrap();
        Ok((rows, count))
    }

    pub async fn query(&mut self, statement: &str) -> Result<Rows, Refusal> {
        let rows = self.send(statement, r"\g").await?;
        let column =
            |cells: Vec<Option<String>>| (cells[0].clone().unwrap(), cells[1].clone().unwrap());
        Ok(Rows {
            columns: self
                .send(statement, r"\gdesc")
                .await?
                .into_iter()
                .map(column)
                .collect(),
            rows,
        })
    }
}
