//! The join API: its types, names, filters and limits, and what it refuses.

use withy_client::Strategy::{Auto, Broadcast, Colocated, Lookup, Repartition};
use withy_client::{Client, Filter, Join, JoinType, Reason};

use super::answer::{ask, lines_of};
use super::case::{Case, Mismatches};
use super::layouts::{one_copy, spread};
use crate::harness::assert_refused;

async fn create_pets(client: &Client) {
    for statement in [
        "create table owners (id int primary key, name text, town text)",
        "create table pets (id int primary key, owner int, kind text)",
        "insert into owners values (1, 'Ada', 'York'), (2, 'Bo', 'York'), (3, 'Cy', null)",
        "insert into pets values (10, 1, 'cat'), (11, 1, 'dog'), (12, 2, 'dog'), (13, 9, 'eel'), (14, null, 'fox')",
    ] {
        lines_of(client, statement).await;
    }
}

fn owned(join_type: JoinType) -> Join {
    Join::new("owners", "pets")
        .on("id", "owner")
        .join_type(join_type)
}

fn filter(text: &str) -> Filter {
    text.parse().unwrap()
}

#[tokio::test]
async fn each_type_of_join_returns_its_rows_under_plain_names() {
    let cluster = spread(one_copy(3)).await;
    let client = cluster.client().await;
    create_pets(&client).await;

    let pairs = |join_type| owned(join_type).columns(["name", "kind"]);
    let names = |join_type| owned(join_type).columns(["name"]);
    let neighbours = Join::new("owners", "owners").on("town", "town");
    let mut mismatches = Mismatches::default();
    for case in [
        Case::new(pairs(JoinType::Inner), ["Ada|cat", "Ada|dog", "Bo|dog"]),
        Case::new(
            pairs(JoinType::Left),
            ["Ada|cat", "Ada|dog", "Bo|dog", "Cy|NULL"],
        ),
        Case::new(
            pairs(JoinType::Right),
            ["Ada|cat", "Ada|dog", "Bo|dog", "NULL|eel", "NULL|fox"],
        ),
        Case::new(
            pairs(JoinType::Full),
            [
                "Ada|cat", "Ada|dog", "Bo|dog", "Cy|NULL", "NULL|eel", "NULL|fox",
            ],
        )
        .refusing(&[Broadcast]),
        Case::new(names(JoinType::Semi), ["Ada", "Bo"]),
        Case::new(names(JoinType::Anti), ["Cy"]),
        Case::new(
            pairs(JoinType::Left).filter(filter("kind = dog")),
            ["Ada|dog", "Bo|dog"],
        ),
        Case::new(
            pairs(JoinType::Left).filter(filter("kind is null")),
            ["Cy|NULL"],
        ),
        Case::new(
            pairs(JoinType::Inner)
                .filter(filter("pets.id > 10"))
                .filter(filter("name != Bo")),
            ["Ada|dog"],
        ),
        Case::new(names(JoinType::Semi).filter(filter("kind = cat")), ["Ada"]),
        Case::new(
            names(JoinType::Anti).filter(filter("kind = cat")),
            ["Bo", "Cy"],
        ),
        Case::new(owned(JoinType::Left).count_only(), ["4"]),
        Case::new(
            owned(JoinType::Inner).columns(["town"]).limit(2),
            ["York", "York"],
        ),
        Case::new(
            Join::new("OWNERS", "Pets")
                .on("ID", "Owner")
                .columns(["KIND"]),
            ["cat", "dog", "dog"],
        ),
        Case::new(
            neighbours.clone().columns(["left.name", "right.name"]),
            ["Ada|Ada", "Ada|Bo", "Bo|Ada", "Bo|Bo"],
        ),
    ] {
        mismatches
            .check(&client, &case, &[Auto, Repartition, Broadcast])
            .await;
    }

    for (join, expected) in [
        (
            owned(JoinType::Inner),
            "owners.id name town pets.id owner kind",
        ),
        (owned(JoinType::Semi), "owners.id name town"),
        (
            owned(JoinType::Inner).limit(0),
            "owners.id name town pets.id owner kind",
        ),
        (owned(JoinType::Inner).count_only(), "count"),
        (
            neighbours,
            "left.id left.name left.town right.id right.name right.town",
        ),
    ] {
        let found = ask(&client, join.clone())
            .await
            .map(|answer| answer.names().join(" "));
        mismatches.expect(
            found.as_deref() == Ok(expected),
            format!("{join:?} has the columns {found:?}"),
        );
    }
}

#[tokio::test]
async fn a_join_that_cannot_be_run_is_refused_with_the_reason() {
    let cluster = spread(one_copy(2)).await;
    let client = cluster.client().await;
    create_pets(&client).await;

    assert_refused(
        ask(&client, Join::new("owners", "ghosts").on("id", "id")).await,
        Reason::TableNotFound,
        "ghosts",
    );
    assert_refused(
        ask(&client, Join::new("owners", "pets").on("id", "legs")).await,
        Reason::ColumnNotFound,
        "legs",
    );
    let mut mismatches = Mismatches::default();
    for join in [
        Join::new("owners", "pets"),
        owned(JoinType::Inner).columns(["legs"]),
        owned(JoinType::Inner).columns(["id"]),
        owned(JoinType::Semi).columns(["kind"]),
        owned(JoinType::Inner).filter(filter("owner = many")),
        owned(JoinType::Inner).strategy(Colocated),
        owned(JoinType::Full).strategy(Broadcast),
        // Only the owners have the join column as their key, and those without pets must be kept.
        owned(JoinType::Left).strategy(Lookup),
    ] {
        let outcome = ask(&client, join.clone()).await;
        let is_refused =
            matches!(&outcome, Err(error) if error.reason.code() == "INVALID_ARGUMENT");
        mismatches.expect(is_refused, format!("{join:?} gave {outcome:?}"));
    }
}
