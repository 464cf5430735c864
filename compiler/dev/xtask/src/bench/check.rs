//! `check`, beside compose-lint and beside itself on ten times the input.

use std::fs;
use std::process::{Command, Stdio};

use super::{SHORT_ROUNDS, Toolchain, race, report_memory, timed};
use crate::programs::{self, COMPOSE_LINT};
use crate::{Result, succeed};

const PEER: &str = "compose-lint";
/// With the toolchain's, these make over 400.
const MANY_PACKAGES: &str = "image { apt ffmpeg postgresql default-jdk-headless }";

pub(super) fn run(toolchain: &Toolchain) -> Result {
    COMPOSE_LINT.install()?;
    let (folder, path) = (toolchain.fresh("compose")?, programs::path_with([&COMPOSE_LINT])?);
    fs::write(folder.join("compose.yaml"), compose(3))?;
    let peer = || {
        let mut command = Command::new(COMPOSE_LINT.program);
        command.arg("compose.yaml").env("PATH", &path).current_dir(&folder);
        command.stdout(Stdio::null()).stderr(Stdio::null());
        command
    };
    let check = |arguments: &str| toolchain.envc_in(&folder, &format!("check {arguments}"));
    let (ours, theirs) = (|| failing(check("compose.yaml")), || failing(peer()));
    race("`check`, one Compose file", &ours, PEER, &theirs, SHORT_ROUNDS)?;
    report_memory(&check("compose.yaml"), PEER, &peer())?;

    let large = toolchain.repository("large", 50_000, MANY_PACKAGES)?;
    succeed(&mut toolchain.envc_in(&large, "lock"))?;
    let in_large = || toolchain.time(&large, "check");
    let count = toolchain.packages(&large)?.len();
    let work = format!("`check`, {count} locked packages, 50,000 files");
    race(&work, &in_large, "compose-lint, one file", &theirs, SHORT_ROUNDS)?;

    let files =
        |count: usize| Vec::from_iter((0..count).map(|number| format!("{number}/compose.yaml")));
    for file in files(1000) {
        fs::create_dir_all(folder.join(&file).with_file_name(""))?;
        fs::write(folder.join(file), compose(3))?;
    }
    for count in [100, 1000] {
        fs::write(folder.join(format!("{count}.yaml")), compose(count))?;
    }
    let sizes = [
        ("files", [1000, 100].map(|count| files(count).join(" "))),
        ("services", ["1000.yaml".into(), "100.yaml".into()]),
    ];
    for (what, [many, few]) in sizes {
        let (work, fewer) = (format!("`check`, 1,000 {what}"), format!("100 {what}"));
        race(&work, &|| failing(check(&many)), &fewer, &|| failing(check(&few)), 7)?;
        report_memory(&check(&many), &fewer, &check(&few))?;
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
