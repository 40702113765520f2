//! Tests on the real data show as ignored unless `WITHY_DATA` says where it is.

fn main() {
    println!("cargo::rerun-if-env-changed=WITHY_DATA");
    println!("cargo::rustc-check-cfg=cfg(has_data)");
    if std::env::var_os("WITHY_DATA").is_some() {
        println!("cargo::rustc-cfg=has_data");
    }
}
