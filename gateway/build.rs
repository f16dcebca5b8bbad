//! Rebuilds when a file is added to a folder that the binary embeds.

fn main() {
    for folder in ["policies", "profiles", "upstreams", "tests/golden"] {
        println!("cargo::rerun-if-changed={folder}");
    }
}
