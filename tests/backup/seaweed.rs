//! An S3-compatible store on loopback: the `weed` of seaweedfs.

use std::fs::{self, File};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use serde_json::json;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::{ensure, eventually};

pub const KEY_ID: &str = "withy-test";
pub const SECRET: &str = "only-for-this-test";

const HOST: &str = "127.0.0.1";
const SERVICES: [&str; 4] = ["s3", "filer", "master", "volume"];
/// Another process can take a port before `weed` binds it, which then ends.
const STARTS: usize = 3;

/// It has the bucket `backups`, and never outlives this.
pub struct Seaweed {
    process: Child,
    /// The HTTP and the gRPC port of each service.
    ports: [[u16; 2]; 4],
    folder: TempDir,
}

impl Seaweed {
    pub async fn start() -> Self {
        let mut log = String::new();
        for _ in 0..STARTS {
            let mut store = Self::launch();
            if store.serves().await {
                return store;
            }
            log = store.log();
        }
        panic!("weed does not start:\n{log}");
    }

    pub fn endpoint(&self) -> String {
        format!("http://{HOST}:{}", self.ports[0][0])
    }

    /// Stores a file in the bucket, by way of the filer.
    #[cfg(feature = "sql")]
    pub async fn put(&self, name: &str, bytes: Vec<u8>) {
        let url = format!("http://{HOST}:{}/buckets/backups/{name}", self.ports[1][0]);
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        eventually("weed takes a file", async || {
            let status = client.put(&url).body(bytes.clone()).send().await?.status();
            ensure(status.is_success(), status)
        })
        .await;
    }

    fn launch() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let keys = json!([{"accessKey": KEY_ID, "secretKey": SECRET}]);
        let config =
            json!({"identities": [{"name": "withy", "credentials": keys, "actions": ["Admin"]}]});
        fs::write(folder.path().join("s3.json"), config.to_string()).unwrap();
        let listeners = SERVICES.map(|_| [(); 2].map(|()| TcpListener::bind((HOST, 0)).unwrap()));
        let ports =
            listeners.map(|pair| pair.map(|listener| listener.local_addr().unwrap().port()));

        let mut command = Command::new("weed");
        command.args([
            "server",
            "-s3",
            "-dir=.",
            "-s3.config=s3.json",
            "-master.telemetry=false",
        ]);
        command.args([format!("-ip={HOST}"), format!("-ip.bind={HOST}")]);
        command.args([
            "-s3.port.iceberg=0",
            "-s3.iam=false",
            "-s3.localSocket=s3.sock",
            "-filer.localSocket=filer.sock",
        ]);
        command.args(["-volume.minFreeSpace=0", "-master.volumeSizeLimitMB=64"]);
        for (service, [http, grpc]) in SERVICES.into_iter().zip(ports) {
            command.args([
                format!("-{service}.port={http}"),
                format!("-{service}.port.grpc={grpc}"),
            ]);
        }
        command
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", folder.path())
            .env("TMPDIR", folder.path())
            .current_dir(folder.path());
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(folder.path().join("stderr")).unwrap());
        Self {
            process: command.spawn().unwrap(),
            ports,
            folder,
        }
    }

    /// False if the process ends instead.
    async fn serves(&mut self) -> bool {
        let [[s3, _], [filer, _], ..] = self.ports;
        eventually("weed serves or exits", async || {
            if self.process.try_wait()?.is_some() {
                return Ok(false);
            }
            TcpStream::connect((HOST, s3)).await?;
            // A bucket is a folder of the filer, which asks for no signature.
            let mut stream = TcpStream::connect((HOST, filer)).await?;
            let mut reply = String::new();
            stream
                .write_all(b"POST /buckets/backups/ HTTP/1.0\r\nContent-Length: 0\r\n\r\n")
                .await?;
            stream.read_to_string(&mut reply).await?;
            ensure(reply.starts_with("HTTP/1.0 201"), &reply)?;
            Ok(true)
        })
        .await
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("stderr")).unwrap_or_default()
    }
}

impl Drop for Seaweed {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
        // No flag moves these into its folder.
        for (service, [_, grpc]) in SERVICES.into_iter().zip(self.ports) {
            fs::remove_file(format!("/tmp/seaweedfs-{service}-grpc-{grpc}.sock")).ok();
        }
        if std::thread::panicking() {
            eprintln!("-- the log of weed\n{}", self.log());
        }
    }
}
