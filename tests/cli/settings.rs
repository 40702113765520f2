//! The flags of `withy start` come from the command line, else from the environment, else from a
//! file. Shell completion knows the commands and flags.

use std::fs;

use crate::harness::{Output, Setup, isolated, withy};

#[tokio::test]
async fn a_flag_beats_its_variable_which_beats_the_file() {
    let mut cluster = Setup::nodes(1).start().await;
    let file = cluster.path("withy.toml");
    let seed = cluster.nodes[0].address.clone();
    let text = format!(
        "\u{feff}# n1\r\nname = 'filed'\r\nZone = 'filed'\r\nweight = 2.5\r\njoin = ['{seed}']\r\nrepair_after = '1h'\r\ninsecure = false\r\n"
    );
    fs::write(&file, text).unwrap();
    let mut node = cluster.spare_node("typed");
    let variables = [
        ("WITHY_NAME", "set"),
        ("WITHY_ZONE", "set"),
        ("WITHY_STANDBY", "1"),
        ("WITHY_WEIGHT", ""),
    ];
    node.environment
        .extend(variables.map(|(name, value)| (name, value.to_owned())));
    node.environment
        .push(("WITHY_CONFIG", file.to_str().unwrap().to_owned()));
    node.start(&[]).await.unwrap();
    let joined = cluster.healthy().await.nodes.pop().unwrap();
    assert_eq!(
        (
            &*joined.name,
            joined.zone.as_deref(),
            joined.weight,
            &*joined.state
        ),
        ("typed", Some("set"), 2.5, "standby")
    );

    for (text, cause) in [
        ("lisen = '127.0.0.1:1'", "lisen in"),
        ("[node]\nzone = 'a'", "node in"),
        ("replicas = 'three'", "replicas in"),
        ("standby = 'perhaps'", "true or false"),
        ("zone = a", "line 1"),
        ("range-size = 1\nrange_size = 2", "twice"),
    ] {
        fs::write(&file, text).unwrap();
        let refusal = cluster
            .spare_node("refused")
            .start(&["--config", file.to_str().unwrap()])
            .await
            .unwrap_err();
        refusal.exits(2).says("withy.toml").says(cause);
    }
    cluster.nodes[0].kill();
    cluster.nodes[0]
        .environment
        .push(("WITHY_MEMORY", "lots".to_owned()));
    cluster.nodes[0]
        .start(&[])
        .await
        .unwrap_err()
        .exits(2)
        .says("WITHY_MEMORY");
}

#[tokio::test]
async fn bash_completes_commands_and_flags() {
    let script = Output::of(withy("completions bash").spawn().unwrap(), b"")
        .await
        .exits(0)
        .text();
    for (words, expected) in [
        ("withy reb", "rebalance"),
        ("withy token create --ro", "--role"),
    ] {
        let ask = r#"COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _withy withy "${COMP_WORDS[-1]}" ""; echo "${COMPREPLY[@]}""#;
        let folder = tempfile::tempdir().unwrap();
        fs::write(
            folder.path().join("ask"),
            format!("{script}\nCOMP_WORDS=({words}); {ask}"),
        )
        .unwrap();
        let output = isolated("bash")
            .arg(folder.path().join("ask"))
            .output()
            .unwrap();
        assert_eq!(
            String::from_utf8_lossy(&output.stdout).trim(),
            expected,
            "{output:?}"
        );
    }
}
