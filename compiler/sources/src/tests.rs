use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use envc_schema::{Disk, Sources};

use super::*;

const TOKEN: &str = "fake-token-for-tests";

/// A machine whose only programs are those that a test writes.
struct World {
    folder: tempfile::TempDir,
    variables: Vec<(&'static str, String)>,
}

impl World {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let home = folder.path().display().to_string();
        Self { folder, variables: vec![("PATH", format!("{home}/bin")), ("HOME", home)] }
    }

    fn machine(&self) -> Machine {
        let variables = self.variables.iter().map(|(name, value)| (name.into(), value.into()));
        Machine { variables: variables.collect() }
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
}

fn install(world: &World, program: &str, script: &str) {
    // Written by a child, since a file that this process has open cannot be run by another thread.
    let (text, path) = (format!("{program}.sh"), world.folder.path().join("bin").join(program));
    world.write(&text, format!("#!/bin/sh\n[ \"$PWD\" = / ] || exit 1\n{script}"));
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let copy = Command::new("cp").arg(world.folder.path().join(text)).arg(&path).status();
    assert!(copy.unwrap().success());
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

fn found(world: &World, kind: Registry) -> envc_error::Result<(String, Vec<(String, String)>)> {
    let path = world.folder.path().join("config.kdl");
    let user = UserSettings::read(&Disk, &path, &mut Sources::default()).unwrap();
    let (urls, variables) = sources_on(&world.machine(), kind, &user)?;
    Ok((urls.iter().map(url::Url::as_str).collect::<Vec<_>>().join(" "), variables))
}

#[test]
fn the_variable_comes_before_the_config_and_that_before_the_client() {
    let mut world = World::new();
    let missing = found(&world, Registry::Npm).unwrap_err();
    assert!(missing.help.unwrap().contains("ENVC_SOURCE_NPM"));

    install(&world, "npm", "echo https://client.example/");
    assert_eq!(found(&world, Registry::Npm).unwrap().0, "https://client.example/");
    world.write("config.kdl", "envc 1\nsource npm \"https://config.example/\"");
    assert_eq!(found(&world, Registry::Npm).unwrap().0, "https://config.example/");
    let list = format!("https://me:{TOKEN}@index.example/npm https://files.example/");
    world.variables.push(("ENVC_SOURCE_NPM", list.clone()));
    let (urls, variables) = found(&world, Registry::Npm).unwrap();
    assert_eq!(urls, list);
    assert_eq!(variables[0], ("npm_config_registry".into(), "https://index.example/npm/".into()));
    assert!(!format!("{variables:?}").contains(TOKEN));

    for wrong in ["ftp://me:TOKEN@a.example", "https://a.example/?key=TOKEN", "TOKEN"] {
        world.variables.push(("ENVC_SOURCE_NPM", wrong.replace("TOKEN", TOKEN)));
        assert!(!format!("{:?}", found(&world, Registry::Npm).unwrap_err()).contains(TOKEN));
    }
}

#[test]
fn each_ecosystem_is_asked_in_its_own_way() {
    let world = World::new();
    let help =
        "echo '-i, --index-url <url>  Base URL (default\n https://default.example/simple). This'";
    install(&world, "pip", &format!("[ $1 = config ] || {help}"));
    assert_eq!(found(&world, Registry::Python).unwrap().0, "https://default.example/simple");
    install(&world, "pip3", "echo \"global.index-url='http://pip.example:8080/simple'\"");
    let (_, variables) = found(&world, Registry::Python).unwrap();
    assert!(
        variables.contains(&("PIP_INDEX_URL".into(), "http://pip.example:8080/simple/".into()))
    );
    assert!(variables.contains(&("PIP_TRUSTED_HOST".into(), "pip.example:8080".into())));

    let channels = r#"["https://c.example/main/linux-64", "https://c.example/main/noarch"]"#;
    install(&world, "conda", &format!(r#"echo '{{"channels": {channels}}}'"#));
    assert_eq!(found(&world, Registry::Conda).unwrap().0, "https://c.example/main");

    world.write(
        ".cargo/config.toml",
        "[source.built-in]\nreplace-with = 'ours'\n[registries.ours]\nindex = 'sparse+https://m.example/i/'",
    );
    assert_eq!(found(&world, Registry::Cargo).unwrap().0, "https://m.example/i/");
}

#[test]
fn with_no_setting_cargo_and_conda_use_their_libraries_defaults() {
    let world = World::new();
    let index = found(&world, Registry::Cargo).unwrap().0;
    assert_eq!(format!("sparse+{index}"), tame_index::CRATES_IO_HTTP_INDEX);
    assert!(found(&world, Registry::Conda).unwrap().0.ends_with("/conda-forge"));

    world.write(
        ".cargo/config.toml",
        "\u{feff}[source.built-in]\r\nreplace-with = 'git'\r\n[source.git]\r\nregistry = 'https://m.example/i.git'",
    );
    assert!(found(&world, Registry::Cargo).unwrap_err().message.contains("names no source"));
}

#[test]
fn an_index_adds_only_its_own_server_or_a_named_https_one() {
    let world = World::new();
    let server = envc_fixtures::Server::start(world.folder.path());
    let with_login = server.url.replace("//", "//me:secret@");
    let index = Url::parse(&format!("{with_login}/index/")).unwrap();
    assert_eq!(cargo::download_folder(&index), None);
    for (dl, folder) in [
        (format!("{}/files", server.url), Some(format!("{with_login}/files"))),
        ("https://dl.example/a/x{crate}/{version}".into(), Some("https://dl.example/a".into())),
        ("https://dl.example/a/get?name={crate}".into(), Some("https://dl.example/a".into())),
        ("https://{crate}.example/a".into(), None),
        ("http://dl.example/a".into(), None),
        ("https://127.0.0.1/a".into(), None),
        ("file:///a".into(), None),
    ] {
        world.write("index/config.json", format!(r#"{{"dl": "{dl}"}}"#));
        assert_eq!(cargo::download_folder(&index).map(String::from), folder, "{dl}");
    }
}
