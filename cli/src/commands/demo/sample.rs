//! The tour's files: invented towns and universities, the same on every run, and a transaction.

use std::path::Path;
use std::{fs, io};

const TREES: [&str; 8] = [
    "Alder", "Birch", "Elm", "Hazel", "Osier", "Rowan", "Sallow", "Yew",
];
const SITES: [(&str, &str); 5] = [
    ("bridge", "North"),
    ("ford", "Midlands"),
    ("mouth", "Coast"),
    ("stead", "South"),
    ("wick", "West"),
];
const KINDS: [&str; 5] = [
    "University",
    "Polytechnic",
    "School of Art",
    "Medical School",
    "Conservatoire",
];

const TRANSFER: &str = r#"{"if":   [{"table": "uni_sizes", "key": ["Osierford University"], "where": "students >= 50"}],
 "then": [{"update": {"table": "uni_sizes", "key": ["Osierford University"], "add": {"students": -50}}},
          {"update": {"table": "uni_sizes", "key": ["Elmwick Polytechnic"], "add": {"students": 50}}}]}
"#;

/// Writes the sample files to `folder`.
pub fn write(folder: &Path) -> io::Result<()> {
    let mut towns = String::from("town,region\n");
    let mut sizes = String::from("name,students,fee,founded\n");
    let mut places = String::from("town,name,campuses\n");
    let mut intakes = String::from("year,name,students\n");
    // A linear congruential generator with a fixed seed, which gives a number below `bound`.
    let mut seed = 1u64;
    let mut below = |bound: u64| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 33) % bound
    };
    let names = TREES
        .into_iter()
        .flat_map(|tree| SITES.map(|site| (tree, site)));
    for (tree, (site, region)) in names {
        let town = format!("{tree}{site}");
        towns += &format!("{town},{region}\n");
        for kind in KINDS {
            let name = format!("{town} {kind}");
            let students = 800 + below(30_000);
            let founded = format!(
                "{}-{:02}-{:02}",
                1820 + below(170),
                1 + below(12),
                1 + below(28)
            );
            sizes += &format!(
                "{name},{students},{}.{:02},{founded}\n",
                4_000 + below(5_000),
                25 * below(4)
            );
            places += &format!("{town},{name},{}\n", 1 + below(4));
            for year in 2000..2025 {
                intakes += &format!("{year},{name},{}\n", students / 4 + below(students / 10));
            }
        }
    }
    fs::write(folder.join("transfer.json"), TRANSFER)?;
    fs::write(folder.join("towns.csv"), towns)?;
    fs::write(folder.join("uni_sizes.csv"), sizes)?;
    fs::write(folder.join("uni_places.csv"), places)?;
    fs::write(folder.join("intakes.csv"), intakes)
}
