//! `check`, beside compose-lint and beside itself on ten times the input.

use std::fs;
use std::process::{Command, Stdio};

use super::{SHORT_ROUNDS, Toolchain, in_turns, peak_memory, report, report_size, timed};
use crate::programs::{self, COMPOSE_LINT};
use crate::{Result, succeed};

const PEER: &str = "compose-lint";
/// With the toolchain's, these make over 400.
const MANY_PACKAGES: &str = "image { apt ffmpeg postgresql default-jdk-headless }";

pub(super) fn run(toolchain: &Toolchain) -> Result {
    COMPOSE_LINT.install()?;
    let (folder, path) =
        (toolchain.fresh("compose")?, programs::path_with([&COMPOSE_LINT].into_iter())?);
    fs::write(folder.join("compose.yaml"), compose(3))?;
    let peer = || {
        let mut command = Command::new(COMPOSE_LINT.program);
        command.arg("compose.yaml").env("PATH", &path).current_dir(&folder);
        command.stdout(Stdio::null()).stderr(Stdio::null());
        command
    };
    let check = |arguments: &str| toolchain.envc_in(&folder, &format!("check {arguments}"));
    let [ours, theirs] =
        in_turns(SHORT_ROUNDS, [&|| failing(check("compose.yaml")), &|| failing(peer())])?;
    report("`check`, one Compose file", ours, PEER, theirs);
    report_size("Its memory", peak_memory(&check("compose.yaml"))?, PEER, peak_memory(&peer())?);

    let large = toolchain.repository("large", 50_000, MANY_PACKAGES)?;
    succeed(&mut toolchain.envc_in(&large, "lock"))?;
    let in_large = || timed(|| succeed(&mut toolchain.envc_in(&large, "check")));
    let [ours, theirs] = in_turns(SHORT_ROUNDS, [&in_large, &|| failing(peer())])?;
    let count = toolchain.packages(&large)?.len();
    report(
        &format!("`check`, {count} locked packages, 50,000 files"),
        ours,
        "compose-lint, one file",
        theirs,
    );

    let files =
        |count: usize| Vec::from_iter((0..count).map(|number| format!("{number}/compose.yaml")));
    for file in files(1000) {
        fs::create_dir_all(folder.join(&file).with_file_name(""))?;
        fs::write(folder.join(file), compose(3))?;
    }
    [100, 1000]
        .into_iter()
        .try_for_each(|count| fs::write(folder.join(format!("{count}.yaml")), compose(count)))?;
    let sizes = [
        ("files", [1000, 100].map(|count| files(count).join(" "))),
        ("services", ["1000.yaml".into(), "100.yaml".into()]),
    ];
    for (what, [many, few]) in sizes {
        let [ours, theirs] = in_turns(7, [&|| failing(check(&many)), &|| failing(check(&few))])?;
        report(&format!("`check`, 1,000 {what}"), ours, &format!("100 {what}"), theirs);
        report_size(
            "Its memory",
            peak_memory(&check(&many))?,
            &format!("100 {what}"),
            peak_memory(&check(&few))?,
        );
    }
    Ok(())
}

/// Both must find the file's dangers, and so exit with 1.
fn failing(mut command: Command) -> Result<f64> {
    timed(|| match command.status()?.code() {
        Some(1) => Ok(()),
        code => Err(format!("{:?} exited with {code:?}", command.get_program()).into()),
    })
}

fn compose(services: usize) -> String {
    let service = |number| {
        format!(
            "  app{number}:
    image: registry.example/app{number}:1
    ports: ['{}:80']
    environment: {{ MODE: production, API_TOKEN: '${{API_TOKEN}}' }}
    volumes: ['./app{number}:/app', '/var/run/docker.sock:/var/run/docker.sock']
",
            8000 + number
        )
    };
    format!("services:\n{}", String::from_iter((0..services).map(service)))
}
