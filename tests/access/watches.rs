//! A watch needs the right to read for as long as it runs, and a lock the right to write.

use withy_client::{Client, Reason, Role, TableUpdate, Watch};

use crate::harness::{Cluster, Setup, assert_refused};
use crate::live::time::{HOUR, patiently};

async fn connect(cluster: &Cluster, role: Role) -> Client {
    let options = cluster.options(&cluster.token(role).await);
    let connected = Client::connect_with(cluster.endpoints(), options).await;
    connected.unwrap()
}

#[tokio::test]
async fn a_reader_may_watch_until_it_is_revoked_and_a_writer_may_lock() {
    let cluster = Setup::nodes(1).secure().start().await;
    let reader = connect(&cluster, Role::Read).await;
    let writer = connect(&cluster, Role::Write).await;

    // Each of these changes the catalog, which neither role may do outright.
    let mut watcher = reader.watch(Watch::default()).await.unwrap();
    let version = writer.put_expiring("key", "value", HOUR).await.unwrap();
    writer.lock("job").await.unwrap().unlock().await.unwrap();
    let change = patiently(watcher.next_change()).await.unwrap();
    assert_eq!(change.version, version);
    assert_eq!(reader.histories().await.unwrap()[0].watch_count, 1);

    assert_refused(reader.lock("job").await, Reason::PermissionDenied, "write");
    let hourly = writer.set_table("kv", TableUpdate::default().ttl(HOUR));
    assert_refused(hourly.await, Reason::PermissionDenied, "admin");

    let admin = cluster.client().await;
    admin.revoke_token("read-token").await.unwrap();
    let end = patiently(watcher.next_change()).await.unwrap_err();
    assert_eq!(end.reason, Reason::Unauthenticated, "{end}");
}
