//! etcd and withy behind one interface, so that the same code loads and checks both. withy is
//! called through the Rust client, and its table is `kv`.

use withy_client::{Client, Watch, Watcher};

use crate::cluster::{Result, Withy};
use crate::etcd::{Connection, Etcd};
use crate::etcd_api::EtcdWatch;
use crate::grpc::channel;

#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    Etcd,
    Withy,
    /// withy with `--groups 6`.
    SixGroups,
}

impl Subject {
    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::Withy => "withy",
            Self::SixGroups => "withy, six groups",
        }
    }
}

/// The way to a cluster that is running.
pub struct System {
    pub subject: Subject,
    /// The leader's comes first. With several groups, that is the leader of one of them.
    addresses: Vec<String>,
}

impl System {
    pub const LEADER: usize = 0;
    pub const FOLLOWER: usize = 1;

    pub async fn of_etcd(etcd: &mut Etcd) -> Result<Self> {
        let (leader, version) = etcd.leader().await?;
        eprintln!("  etcd is {version}");
        let mut addresses: Vec<_> = etcd.members.iter().map(|it| it.address.clone()).collect();
        addresses.rotate_left(leader);
        Ok(Self {
            subject: Subject::Etcd,
            addresses,
        })
    }

    pub async fn of_withy(withy: &Withy, subject: Subject) -> Result<Self> {
        let client = withy.client().await?;
        let kv = client.table("kv").await?;
        let partitions = kv.partitions().await?;
        let name = partitions.iter().find_map(|it| it.leader.as_ref());
        let leader = withy.nodes.iter().position(|it| Some(&it.name) == name);
        let mut addresses: Vec<_> = withy.nodes.iter().map(|it| it.address.clone()).collect();
        addresses.rotate_left(leader.ok_or("the table kv has no leader")?);
        Ok(Self { subject, addresses })
    }

    /// Opens a connection of its own to a node. Numbers past the last node wrap around.
    pub async fn connect(&self, node: usize) -> Result<Session> {
        let address = self.addresses[node % self.addresses.len()].as_str();
        if self.subject == Subject::Etcd {
            return Ok(Session::Etcd(Connection(channel(address)?)));
        }
        Ok(Session::Withy(Client::connect([address]).await?))
    }
}

/// A client whose watches and locks go to one node. withy's sends puts to their leaders.
#[derive(Clone)]
pub enum Session {
    Etcd(Connection),
    Withy(Client),
}

/// A watch that has begun.
pub enum Events {
    Etcd(Box<EtcdWatch>),
    Withy(Box<Watcher>),
}

impl Session {
    pub async fn watch(&self, prefix: &str) -> Result<Events> {
        match self {
            Self::Etcd(connection) => {
                let watch = EtcdWatch::open(connection, prefix).await?;
                Ok(Events::Etcd(Box::new(watch)))
            }
            Self::Withy(client) => {
                let watcher = client.watch(Watch::default().prefix(prefix)).await?;
                Ok(Events::Withy(Box::new(watcher)))
            }
        }
    }
}
