//! Runs the fuzz targets under cargo-fuzz, one after another.

use std::fs;

use crate::{Result, cargo, programs, succeed, workspace};

const FOLDER: &str = "compiler/dev/fuzz";

/// With no `names`, all of them. `FUZZ_SECONDS` is each one's time.
pub(crate) fn run(names: &[&str]) -> Result {
    programs::CARGO_FUZZ.install()?;
    let seconds = std::env::var("FUZZ_SECONDS").unwrap_or("300".into());
    let files = fs::read_dir(workspace().join(FOLDER).join("targets"))?.flatten();
    let mut all: Vec<_> =
        files.map(|file| file.file_name().to_string_lossy().replace(".rs", "")).collect();
    all.sort();
    let names =
        if names.is_empty() { all.iter().map(String::as_str).collect() } else { names.to_vec() };
    for name in names {
        let corpus = workspace().join("target/fuzz/corpus").join(name);
        let findings = workspace().join(FOLDER).join("findings").join(name);
        [&corpus, &findings].into_iter().try_for_each(fs::create_dir_all)?;
        // The parsers are safe Rust, so a sanitizer would add little, and needs a nightly compiler.
        let mut command = cargo("fuzz run --sanitizer=none --features=libfuzzer");
        command
            .args(["--fuzz-dir", FOLDER, "--target-dir=target/fuzz", "--codegen-units=16", name])
            .arg(&corpus)
            .args(["--", "-timeout=10", "-rss_limit_mb=2048", "-max_len=4096"])
            .arg(format!("-max_total_time={seconds}"))
            .arg(format!("-artifact_prefix={}/", findings.display()))
            .env("FUZZ_CORPUS", &corpus)
            .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "1")
            .env("CARGO_PROFILE_RELEASE_STRIP", "false")
            .env("PATH", programs::path_with([&programs::CARGO_FUZZ])?);
        succeed(&mut command)?;
    }
    Ok(())
}
