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
    let Found { urls, variables, .. } = sources_on(&world.machine(), kind, &user)?;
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

#[test]
fn settings_that_cannot_be_read_never_lead_to_the_public_source() {
    let world = World::new();
    install(&world, "micromamba", "exit 127");
    assert!(found(&world, Registry::Conda).is_ok());
    for script in ["exit 1", "echo '<html>'", r#"echo '{"channels": ["file:///ours/noarch"]}'"#] {
        install(&world, "conda", script);
        assert!(found(&world, Registry::Conda).is_err(), "{script}");
    }
    install(&world, "pip", "[ $1 = install ] && echo '--index-url <url> https://default.example/'");
    assert!(
        found(&world, Registry::Python).unwrap_err().message.contains("`pip config list` failed")
    );
    for text in ["[source", "[source.built-in]\nreplace-with = 'a'\n[source.a]\ndirectory = 'a'"] {
        world.write(".cargo/config.toml", text);
        assert!(found(&world, Registry::Cargo).is_err(), "{text}");
    }
}

#[test]
fn other_python_indexes_are_found_and_stop_a_guest_until_one_is_chosen() {
    let mut world = World::new();
    let list = r"global.index-url='https://a.example/'
        global.extra-index-url='\nhttps://b.example/\nhttps://a.example'";
    install(&world, "pip", &format!("printf %s \"{}\"", list.replace("    ", "")));
    let uv = "index = [{ url = 'https://c.example/' }, { url = 'https://no.example/', explicit = true }]";
    world.write(".config/uv/uv.toml", uv);
    world.variables.push(("UV_INDEX", "ours=https://d.example/".into()));
    let user = UserSettings::default();
    let extra = |world: &World| {
        let found = sources_on(&world.machine(), Registry::Python, &user).unwrap();
        Vec::from_iter(found.extra.iter().map(|url| url.host_str().unwrap().to_owned()))
    };
    assert_eq!(extra(&world), ["d.example", "b.example", "c.example"]);
    let refused = for_guest_on(&world.machine(), Registry::Python, &user, &[]).unwrap_err();
    assert!(refused.message.contains("several Python indexes"));
    world.variables.push(("ENVC_SOURCE_PYTHON", "https://a.example/".into()));
    assert_eq!(extra(&world), [""; 0]);
}

#[test]
fn a_scope_goes_where_the_strongest_npmrc_sends_it() {
    let mut world = World::new();
    let home = world.folder.path().display().to_string();
    install(&world, "npm", &format!("echo {home}/global"));
    world.write(
        "global",
        "@global:registry=https://global.example\n@user:registry=https://no.example",
    );
    world.write(
        ".npmrc",
        "\u{feff}; @comment:registry=https://no.example\r\n@User:registry = \"https://${HOST}/a\"\r\n\
         @project:registry=https://no.example\n@unset:registry=https://${UNSET}/\n\
         @public:registry=https://npm.example # the default\n@odd:registry=TOKEN",
    );
    world.write(
        "project/.npmrc",
        "@project:registry=https://project.example\n@variable:registry=https://no.example\n\
         @leak:registry=https://${HOST}/",
    );
    world.variables.extend([
        ("HOST", "user.example".into()),
        ("NPM_CONFIG_@variable:registry", "https://variable.example".into()),
        ("ENVC_SOURCE_NPM", "https://npm.example/".into()),
    ]);
    let folders = [world.folder.path().join("project")];
    let scopes = NpmScopes::on(&world.machine(), &folders).unwrap();
    let registry = |name| scopes.registry_of(name).map(|found| found.map(|it| it.to_string()));
    for (name, address) in [
        ("@global/a", "https://global.example/"),
        ("@user/a", "https://user.example/a"),
        ("@project/a", "https://project.example/"),
        ("@variable/a", "https://variable.example/"),
        ("@public/a", "https://npm.example/"),
    ] {
        assert_eq!(registry(name).unwrap().as_deref(), Some(address));
    }
    assert_eq!([registry("@comment/a").unwrap(), registry("user").unwrap()], [None, None]);
    for (name, why) in
        [("@unset/a", "not set"), ("@leak/a", "through `HOST`"), ("@odd/a", "not an address")]
    {
        let error = registry(name).unwrap_err();
        assert!(error.message.contains(why) && !error.message.contains("TOKEN"), "{error}");
    }

    let user = UserSettings::default();
    let (urls, _) = for_guest_on(&world.machine(), Registry::Npm, &user, &folders).unwrap();
    assert_eq!(urls.len(), 1);
    assert_eq!(
        urls[0].fragment(),
        Some("without=@global,@leak,@odd,@project,@unset,@user,@variable")
    );

    world.write("project/.npmrc", b"\xff@project:registry=https://project.example");
    assert!(NpmScopes::on(&world.machine(), &folders).is_err());
}
