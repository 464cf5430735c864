//! The lowering beside what the formats' own tools make of the same files.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use serde_json::Value;

use super::*;
use crate::Disk;
use crate::model::{Anchor, HostPath};

const HOME: &str = "/home/tester";

const PROJECT: Tree = &[
    ("compose.yaml", include_str!("reference/main.yaml")),
    ("compose.override.yaml", include_str!("reference/override.yaml")),
    (".env", "SET=stored\nEMPTY=\nDERIVED=\"${SET}-2\" # note\nexport RAW='$SET'\nWHERE=./kept"),
    ("app.env", "FILED=${SET} # note\nBOTH=filed\nCOLON: yes\nSET\n"),
    (
        "lib/base.yaml",
        "services: { base: { image: base, volumes: ['./lib:/lib', '/:/host'], cap_add: [BPF],\n  environment: [BASE=1, BOTH=base], devices: ['/dev/sda:/dev/a'], privileged: true } }",
    ),
    (
        "lib/part.yaml",
        "services: { part: { image: part, volumes: ['./p:/p'], environment: { A: $SET, B: $OWN } } }",
    ),
    ("lib/.env", "SET=shadowed\nOWN=own"),
];

const DEVCONTAINERS: Tree = &[
    (DEVCONTAINER, include_str!("reference/variables.jsonc")),
    ("api/.devcontainer/one/devcontainer.json", include_str!("reference/variables.jsonc")),
    (
        "web/.devcontainer.json",
        r#"{ "image": "debian", "workspaceFolder": "/src/${localWorkspaceFolderBasename}",
            "workspaceMount": "type=bind,source=${localWorkspaceFolder},target=${containerWorkspaceFolder}" }"#,
    ),
];

/// `ENVC_COMPARE` may list more Compose files, as `PATH` lists folders.
#[test]
#[ignore = "needs docker-compose"]
fn compose_agrees() {
    let (_folder, root) = checkout(PROJECT);
    let more = env::var_os("ENVC_COMPARE");
    let mut differences = Vec::new();
    let more = more.iter().flat_map(env::split_paths);
    for path in [root.join("compose.yaml")].into_iter().chain(more) {
        let root = Repository::around(&Disk, path.parent().unwrap()).root;
        let mut command = tool("docker-compose", &root);
        command.current_dir(path.parent().unwrap());
        if !crate::formats::compose::DEFAULT_NAMES.iter().any(|name| path.ends_with(name)) {
            command.arg("--file").arg(&path);
        }
        let config = output(command.args(["--profile", "*", "config", "--format", "json"]));
        let ours = from_disk(&path).environments;
        assert_eq!(ours.len(), config["services"].as_object().unwrap().len(), "{path:?}");
        for environment in ours {
            let theirs = compose_facts(&config["services"][&*environment.name], &config);
            let name = format!("{} {}", path.display(), *environment.name);
            let ours = comparable(environment, &root);
            for fact in ours.symmetric_difference(&theirs) {
                let side = if ours.contains(fact) { "envc" } else { "Compose" };
                differences.push(format!("{name}: only {side}: {fact}"));
            }
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
}

#[test]
#[ignore = "needs the devcontainer CLI"]
fn devcontainer_agrees() {
    let (_folder, root) = checkout(DEVCONTAINERS);
    for ((path, _), folder) in DEVCONTAINERS.iter().zip(["", "api", "web"]) {
        let (path, mut command) = (root.join(path), tool("devcontainer", &root));
        // It asks Docker for a running container, and `true` answers that there is none.
        command.args(["read-configuration", "--docker-path", "true", "--config"]).arg(&path);
        let mut read = output(command.arg("--workspace-folder").arg(root.join(folder)));
        let ours = comparable(from_disk(&path).environments.remove(0), &root);
        // What comes back has no variables, and spells out the workspace's bind.
        read["configuration"]["workspaceMount"] = read["workspace"]["workspaceMount"].take();
        fs::write(&path, read["configuration"].to_string()).unwrap();
        assert_eq!(ours, comparable(from_disk(&path).environments.remove(0), &root));
    }
}

fn checkout(tree: Tree) -> (tempfile::TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().canonicalize().unwrap().join("project");
    for (path, text) in tree {
        fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        fs::write(root.join(path), text).unwrap();
    }
    assert!(tool("git", &root).args(["init", "--quiet"]).status().unwrap().success());
    (folder, root)
}

fn tool(program: &str, root: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(root).env_clear().env("PATH", env::var_os("PATH").unwrap());
    command.env("HOME", HOME).env("PWD", root);
    command
}

fn output(command: &mut Command) -> Value {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn from_disk(path: &Path) -> Definition {
    let repository = Repository::around(&Disk, path.parent().unwrap());
    let loader = Loader { repository: &repository, rules: &[] };
    loader.definition(path, &mut Sources::default()).unwrap()
}

/// The facts that the tools print too, with paths as they are on the tools' host.
fn comparable(mut environment: Environment, root: &Path) -> BTreeSet<String> {
    let concrete = |path: &mut HostPath| {
        let start = match path.anchor {
            Anchor::Repository => root,
            Anchor::Home => Path::new(HOME),
            _ => return,
        };
        *path = HostPath::from_absolute(start).join(&path.parts.join("/"));
    };
    environment.mounts.iter_mut().for_each(|mount| concrete(&mut mount.value.source));
    concrete(&mut environment.workspace.source.value);
    let stored = environment.container.as_ref().unwrap().stored.clone();
    environment.env.retain(|variable| stored.iter().all(|other| other.name != variable.name));
    environment.env.extend(stored);
    environment.env.retain(|variable| !variable.value.value.is_empty());
    let comparable = |fact: String| {
        let fact = fact
            .replace(" /${", " ${")
            .replace("${HOME}", HOME)
            .replace("${PWD}", root.to_str().unwrap());
        match fact.split_once(' ')? {
            ("workspace", bind) => Some(format!("bind {bind} rw")),
            ("volume", volume) => Some(format!("volume {}", volume.split_once(' ')?.1)),
            (
                "bind" | "env" | "privilege" | "network" | "port" | "host" | "user" | "command",
                _,
            ) => Some(fact),
            _ => None,
        }
    };
    facts(&environment).into_iter().filter_map(comparable).collect()
}

/// The same facts, taken from the output of `docker compose config`.
fn compose_facts(service: &Value, config: &Value) -> BTreeSet<String> {
    let text = |value: &Value| {
        value.as_str().map_or_else(|| value.to_string(), |text| text.replace("$$", "$"))
    };
    let list = |key: &str| service[key].as_array().into_iter().flatten();
    let map = |key: &str| service[key].as_object().into_iter().flatten();
    let mut facts = BTreeSet::new();
    for volume in list("volumes") {
        let mode = if volume["read_only"] == true { "ro" } else { "rw" };
        let (source, at) = (text(&volume["source"]), text(&volume["target"]));
        let source = HostPath::from_absolute(Path::new(&source));
        let kind =
            if volume["type"] == "bind" { format!("bind {source}") } else { "volume".into() };
        facts.insert(format!("{kind} {} {mode}", at.trim_end_matches('/')));
    }
    for at in list("tmpfs").map(text) {
        facts.insert(format!("volume {} rw", at.split(':').next().unwrap()));
    }
    for secret in list("secrets") {
        let file = text(&config["secrets"][text(&secret["source"])]["file"]);
        facts.insert(format!("bind {file} {} ro", text(&secret["target"])));
    }
    let socket = "bind /var/run/docker.sock /var/run/docker.sock rw";
    facts.extend((service["use_api_socket"] == true).then(|| socket.into()));
    let variables = map("environment").filter(|(_, value)| !value.is_null() && *value != "");
    facts.extend(variables.map(|(name, value)| format!("env {name}={}", text(value))));
    for (name, _) in map("networks") {
        let network = &config["networks"][name];
        let prefix = format!("{}_", text(&config["name"]));
        let kind = if network["internal"] == true { " internal" } else { "" };
        let name = text(&network["name"]);
        facts.insert(format!("network {}{kind}", name.trim_start_matches(&prefix)));
    }
    for port in list("ports") {
        let address = port["host_ip"].as_str().unwrap_or("*");
        facts.insert(format!("port {address} {}", port["target"]));
    }
    facts.extend(
        list("extra_hosts").map(|host| format!("host {}", text(host).replacen('=', " ", 1))),
    );
    facts.extend(list("cap_add").map(|name| format!("privilege Capability({name})")));
    facts.extend(list("devices").map(|device| format!("privilege Device({})", device["source"])));
    let is_unconfined =
        list("security_opt").any(|option| text(option).replace(':', "=") == "seccomp=unconfined");
    for (is_set, privilege) in [
        (service["privileged"] == true, "Privileged"),
        (service["network_mode"] == "host", "HostNamespace(Network)"),
        (service["pid"] == "host", "HostNamespace(Pid)"),
        (service["ipc"] == "host", "HostNamespace(Ipc)"),
        (is_unconfined, "SeccompUnconfined"),
    ] {
        facts.extend(is_set.then(|| format!("privilege {privilege}")));
    }
    let user = service["user"].as_str().and_then(|user| user.split(':').next());
    facts.extend(user.map(|user| format!("user {}", if user == "0" { "root" } else { user })));
    let command: Vec<_> = list("command").map(text).collect();
    facts.extend((!command.is_empty()).then(|| format!("command {}", command.join("|"))));
    facts
}
