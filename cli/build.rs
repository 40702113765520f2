//! Tests show as ignored unless a variable says that what they need is there. CONTRIBUTING.md lists
//! them.

fn main() {
    for (variable, cfg) in [
        ("WITHY_DATA", "has_data"),
        ("WITHY_TOOLS", "has_tools"),
        ("WITHY_POSTGRES", "has_postgres"),
        ("WITHY_PG_CLIENTS", "has_pg_clients"),
        ("WITHY_NETNS", "has_netns"),
        ("WITHY_MOUNTS", "has_mounts"),
        ("WITHY_LONG", "has_time"),
    ] {
        println!("cargo::rerun-if-env-changed={variable}");
        println!("cargo::rustc-check-cfg=cfg({cfg})");
        if std::env::var_os(variable).is_some() {
            println!("cargo::rustc-cfg={cfg}");
        }
    }
}
