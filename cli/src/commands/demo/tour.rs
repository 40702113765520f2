//! The steps of the tour. Each command runs as it is shown, and the tour stops if one ends with
//! another exit status than its step expects.

use Step::*;

use super::cluster::Cluster;
use crate::exit::Failure;
use crate::output;

enum Step {
    /// A remark on what follows.
    Say(&'static str),
    /// The words after `withy` of a command that succeeds.
    Run(&'static str),
    /// The words of a command whose answer is no, so that it exits with status 1.
    No(&'static str),
    /// Starts the watch with the first words, runs the command with the second, and prints what
    /// the watch saw.
    Watch(&'static str, &'static str),
    /// Prints the sample file of this name.
    Show(&'static str),
    /// Kills the node at this index with SIGKILL.
    Kill(usize),
    /// Starts the node at this index again.
    Restart(usize),
    AddNode,
}

/// Steps that are left out together if the cluster is too small for them.
struct Chapter {
    min_nodes: usize,
    steps: &'static [Step],
}

const QUERIES: &[Step] = &[
    Say(
        "A join runs where the rows lie. uni_sizes is hashed on the name already, so only \
         uni_places has to move.",
    ),
    Run("join uni_sizes uni_places --on name --explain"),
    Run("join uni_sizes uni_places --on name --columns uni_sizes.name,town,students --limit 4"),
    Say("The stats count what really crossed between nodes."),
    Run("join uni_sizes uni_places --on name --count --stats"),
    Say("SQL is planned the same way, and reads all its tables at one instant."),
    Run(
        "sql 'select region, count(*) as universities, sum(students) as total from uni_sizes s \
         join uni_places p on p.name = s.name join towns t on t.town = p.town group by region \
         order by total desc'",
    ),
];

const TOUR: &[Chapter] = &[
    Chapter {
        min_nodes: 1,
        steps: &[
            Say("Each node that joins takes replicas, up to three of every partition."),
            Run("status --wait --timeout 60s"),
            Say("The built-in table kv holds plain keys and values."),
            Run("put greeting hello"),
            Run("get greeting"),
            Say("Import makes a typed table from a file. This one is hashed on its key."),
            Run("import uni_sizes.csv --table uni_sizes --key name"),
            Run("get --table uni_sizes 'Osierford University'"),
            Say("Filters run where the rows are, and a scan is in key order even on a hash table."),
            Run(
                "scan --table uni_sizes --where 'students > 25000' --columns name,students --limit \
                 4",
            ),
            Say("An update is atomic at its row, and a write may have a condition."),
            Run("update --table uni_sizes 'Osierford University' --add students=120"),
            No(concat!(
                "put --table uni_sizes ",
                r#"--row '{"name": "Osierford University", "students": 1}' --if-absent"#,
            )),
            Say(
                "Hashed on the town alone, a town's rows lie together, so this scan reads one \
                 partition.",
            ),
            Run("import uni_places.csv --table uni_places --key town,name --partition hash:town"),
            Run("scan --table uni_places --eq Osierford"),
            Run("partition locate --table uni_places Osierford"),
            Say("A range table keeps neighbouring keys together."),
            Run(
                "table create intakes --columns 'year int, name text, students int' --key \
                 year,name --split-at 2010 --split-at 2020",
            ),
            Run("import intakes.csv --table intakes"),
            Run("partition list --table intakes"),
            Run("scan --table intakes --from 2020 --count"),
            Say("A small table can be replicated: whole on every node."),
            Run("import towns.csv --table towns --key town --partition replicated"),
            Run("table list"),
        ],
    },
    Chapter {
        min_nodes: 1,
        steps: if cfg!(feature = "sql") { QUERIES } else { &[] },
    },
    Chapter {
        min_nodes: 1,
        steps: &[
            Say(
                "A local index lies beside the rows. A write costs no extra round, but a lookup \
                 asks every group.",
            ),
            Run("index create by_campuses --table uni_places --on campuses --local"),
            Run("find --index by_campuses --eq 4 --limit 3 --stats"),
            Say(
                "A global index is partitioned by its own columns, so a lookup reads one partition \
                 of it.",
            ),
            Run(
                "index create by_name --table uni_places --on name --global --unique --include \
                 campuses",
            ),
            Run("find --index by_name --eq 'Osierford University' --stats"),
            Say("This one is unique across the whole cluster."),
            No(concat!(
                "put --table uni_places ",
                r#"--row '{"town": "Elmwick", "name": "Osierford University"}'"#,
            )),
            Say("A transaction changes rows of any partitions together, or not at all."),
            Show("transfer.json"),
            Run("txn transfer.json"),
            Say("A row can have a time to live. A watch sees it come, and two seconds later go."),
            Watch(
                "watch --prefix session/ --limit 2",
                "put session/ada online --ttl 2s",
            ),
            No("get session/ada"),
        ],
    },
    Chapter {
        min_nodes: 3,
        steps: &[
            Say("Kill a node with no warning. The others elect new leaders, and writes go on."),
            Kill(0),
            Run("put greeting 'still here'"),
            Run("update --table uni_sizes 'Osierford University' --add students=1"),
            No("status"),
            Say("The node comes back from its folder alone, and catches up."),
            Restart(0),
            Run("status --wait --timeout 60s"),
            Run("get greeting"),
        ],
    },
    // A smaller cluster gives a new node a copy of everything, which leaves nothing to plan.
    Chapter {
        min_nodes: 3,
        steps: &[
            Say("Add a node. Every partition has its three copies already, so it starts empty."),
            AddNode,
            Run("status --wait --timeout 60s"),
            Say("A plan gives each node its fair share, and moves as little as it can."),
            Run("rebalance plan"),
            Say("The cluster runs the plan, and serves reads and writes meanwhile."),
            Run("rebalance apply --wait --timeout 60s"),
            Run("status --wait --timeout 60s"),
        ],
    },
    Chapter {
        min_nodes: 1,
        steps: &[
            Say("After all that, the replicas agree, and each index matches its table."),
            Run("verify"),
        ],
    },
];

pub async fn run(cluster: &mut Cluster) -> Result<(), Failure> {
    let nodes = cluster.size();
    let chapters = TOUR.iter().filter(|chapter| chapter.min_nodes <= nodes);
    for step in chapters.flat_map(|chapter| chapter.steps) {
        match *step {
            Say(remark) => output::line(format_args!("\n# {remark}"))?,
            Run(typed) => cluster.run(typed, 0).await?,
            No(typed) => cluster.run(typed, 1).await?,
            Watch(watch, typed) => cluster.watch(watch, typed).await?,
            Show(file) => cluster.show(file)?,
            Kill(index) => cluster.kill(index).await?,
            Restart(index) => cluster.restart(index).await?,
            AddNode => cluster.add_node().await?,
        }
    }
    Ok(())
}
