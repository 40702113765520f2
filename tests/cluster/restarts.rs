//! Planned restarts fail no request, and a cluster comes back after a change of address or a power
//! cut during a join.

use std::net::TcpListener;

use crate::harness::{Hold, Setup, Workload};

#[tokio::test]
async fn a_rolling_restart_fails_no_request() {
    let mut cluster = Setup::nodes(3).start().await;
    let mut workload = Workload::gentle(&cluster).await;
    for index in 0..3_usize {
        cluster
            .quiescent_where("the node leads", |view| {
                view.status.nodes[index].leaders > 0
            })
            .await;
        cluster.nodes[index].stop().await;
        // The workload's client would wait out an election too. This shows that none is needed.
        let status = cluster.view().await.status;
        assert_eq!(status.unavailable_groups, 0, "{status:?}");
        workload.advance(2).await;
        cluster.restart(&[index]).await;
    }
    workload.advance(2).await;
    workload.finish().await.check(&cluster.client().await).await;
}

#[tokio::test]
async fn a_node_comes_back_on_a_new_address() {
    let mut cluster = Setup::nodes(3).start().await;
    let mut workload = Workload::gentle(&cluster).await;
    let id = cluster.quiescent().await.node("n0").id;

    let any_port = cluster.spare_node("unused").address.clone();
    let address = TcpListener::bind(any_port)
        .unwrap()
        .local_addr()
        .unwrap()
        .to_string();
    cluster.nodes[0].stop().await;
    workload.advance(2).await;
    cluster.nodes[0].address.clone_from(&address);
    cluster.nodes[0].start(&[]).await.unwrap();
    let view = cluster
        .quiescent_where("the address is known", |view| {
            view.node("n0").address == address
        })
        .await;
    assert_eq!((view.node("n0").id, view.status.nodes.len()), (id, 3));

    // From now on every write needs it.
    cluster.nodes[1].stop().await;
    workload.advance(2).await;
    workload.finish().await.check(&cluster.client().await).await;
}

#[tokio::test]
async fn a_power_cut_that_undoes_a_join_leaves_no_voter_out_of_reach() {
    let mut cluster = Setup::nodes(2)
        .faults()
        .flag("--partitions", "1")
        .start()
        .await;
    // The founder's log gets ahead, so that it alone can win. It needs the vote of a node that its
    // rows never had.
    let hold = Hold::at("append", [&cluster.nodes[1]]);
    let impatient = cluster
        .client_with_timeout(std::time::Duration::from_secs(2))
        .await;
    impatient.set_auto_rebalance(true).await.ok();
    cluster.kill_all();
    drop(hold);
    cluster.restart(&[0, 1]).await;
    cluster.healthy().await;
}
