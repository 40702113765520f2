//! A client that sends exactly the messages that it is told to.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::harness::{Node, PATIENCE};

pub struct Socket(pub TcpStream);

pub fn message(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&[tag][..], &(body.len() as u32 + 4).to_be_bytes(), &body].concat()
}

pub fn query(text: &str) -> Vec<u8> {
    message(b'Q', &[text.as_bytes(), b"\0"])
}

/// Parse, Bind and Execute of an unnamed statement with no parameters.
pub fn statement(text: &str) -> Vec<u8> {
    let parse = message(b'P', &[b"\0", text.as_bytes(), &[0; 3]]);
    [parse, message(b'B', &[&[0; 8]]), message(b'E', &[&[0; 5]])].concat()
}

pub fn sync() -> Vec<u8> {
    message(b'S', &[])
}

/// The first message, of version 3.`minor` and with these parameters.
pub fn startup(minor: u8, parameters: &str) -> Vec<u8> {
    let parts = [
        &[0, 3, 0, minor],
        &b"user\0app\0"[..],
        parameters.as_bytes(),
        b"\0",
    ];
    message(0, &parts).split_off(1)
}

impl Socket {
    pub async fn open(node: &Node, minor: u8, parameters: &str) -> Self {
        let mut socket = Self(TcpStream::connect(&node.address).await.unwrap());
        socket
            .0
            .write_all(&startup(minor, parameters))
            .await
            .unwrap();
        socket
    }

    pub async fn connect(node: &Node) -> Self {
        let mut socket = Self::open(node, 0, "database\0withy\0").await;
        assert_eq!(socket.replies().await, ["R", "K", "Z I"]);
        socket
    }

    /// All replies up to the next ReadyForQuery or the end, but for settings and notices. Each is its tag, with a
    /// SQLSTATE, a command tag, a status or a row's one value.
    pub async fn replies(&mut self) -> Vec<String> {
        let mut replies = Vec::new();
        while let Ok(tag) = timeout(PATIENCE, self.0.read_u8()).await.unwrap() {
            let mut body = vec![0; self.0.read_u32().await.unwrap() as usize - 4];
            self.0.read_exact(&mut body).await.unwrap();
            let text = String::from_utf8_lossy(&body);
            let detail = match tag {
                b'S' | b'N' => continue,
                b'E' => text
                    .split('\0')
                    .find_map(|field| field.strip_prefix('C'))
                    .unwrap(),
                b'C' | b'Z' => text.trim_end_matches('\0'),
                b'D' => &text[6..],
                _ => "",
            };
            replies.push(format!("{} {detail}", char::from(tag)).trim().to_owned());
            if tag == b'Z' {
                break;
            }
        }
        replies
    }

    pub async fn exchange(&mut self, messages: &[Vec<u8>]) -> Vec<String> {
        self.0.write_all(&messages.concat()).await.unwrap();
        self.replies().await
    }
}
