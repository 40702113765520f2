//! Which `withy` the tests run: the one that was built with them, or the one that `WITHY_BINARY`
//! names.
//!
//! Running an older build shows that a new test fails without its fix.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

static BINARY: LazyLock<PathBuf> = LazyLock::new(|| match program_in("WITHY_BINARY") {
    Some(program) => link_as_withy(&program),
    None => PathBuf::from(env!("CARGO_BIN_EXE_withy")),
});

/// The `withy` under test. Its file name is `withy`, so a shell finds it once its folder is on the
/// path.
pub fn binary() -> &'static Path {
    BINARY.as_path()
}

/// Whether the `withy` under test has `--groups`. A build from before that flag founds six.
pub fn takes_groups() -> bool {
    static TAKES_GROUPS: LazyLock<bool> = LazyLock::new(|| {
        let help = Command::new(binary()).args(["start", "--help"]).output();
        String::from_utf8_lossy(&help.unwrap().stdout).contains("--groups")
    });
    *TAKES_GROUPS
}

/// The program that an environment variable names, if it is set.
pub fn program_in(variable: &str) -> Option<PathBuf> {
    let program = PathBuf::from(std::env::var_os(variable).filter(|path| !path.is_empty())?);
    // Cargo runs the tests in another folder than the one where it was called.
    assert!(
        program.is_absolute() && program.is_file(),
        "{variable} must be the absolute path of a program"
    );
    Some(program)
}

/// Makes a symlink named `withy` to `program`. Each program gets a folder of its own, so that runs
/// with different ones can go on side by side.
fn link_as_withy(program: &Path) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    program.hash(&mut hasher);
    let folder =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("binary-{:016x}", hasher.finish()));
    fs::create_dir_all(&folder).unwrap();
    let link = folder.join("withy");
    if let Err(cause) = symlink(program, &link) {
        assert_eq!(cause.kind(), ErrorKind::AlreadyExists, "{cause}");
    }
    link
}
