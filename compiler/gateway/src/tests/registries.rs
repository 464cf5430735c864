//! Finding the machine's package sources, and download-only access to them.

use std::os::unix::fs::PermissionsExt;

use envc_schema::Disk;
use envc_schema::model::Registry;
use envc_schema::settings::UserSettings;

use super::*;
use crate::registry::sources_on;

/// A machine whose only programs are those that a test writes.
fn bare_world() -> World {
    let mut world = World::new();
    world.variables.push(("PATH", world.folder.path().join("bin").display().to_string()));
    world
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
fn a_source_is_for_downloads_below_its_path() {
    let world = World::new();
    let mut spec = world.spec("allow registry=npm", "");
    let urls = [
        format!("https://me:{TOKEN}@near.example:{}/npm/", world.https.port),
        format!("http://near.example:{}/files", world.http.port),
    ];
    spec.registries = vec![(Registry::Npm, urls.iter().map(|url| url.parse().unwrap()).collect())];
    let guest = world.start(spec);
    let own = "-H Authorization:mine -H Cookie:mine -H X-Vendor-Token:mine -H Range:bytes=0-";
    guest.passes(&format!("{own} https://near.example:HTTPS/npm/@a%2fb"));
    guest.passes(&format!("{own} http://near.example:HTTP/files/b.tgz"));
    assert_eq!(guest.last_event().grant.unwrap(), "allow registry=npm");
    assert_has(&guest.curl("-I https://near.example:HTTPS/npm"), "ength: 3");

    for request in ["-X PUT URL/npm/a", "-d x URL/npm/a", "URL/npmx", "URL/npm/../admin"] {
        guest.is_refused(&request.replace("URL", "https://near.example:HTTPS"), "no rule allows");
    }
    guest.is_refused("http://near.example:HTTPS/npm/a", "no rule allows");
    guest.is_refused("https://files.example/a.tgz", "list both addresses in ENVC_SOURCE_NPM");

    assert_eq!(paths(&world.https), ["GET /npm/@a%2Fb", "HEAD /npm"]);
    let (index, files) = (&world.https.requests()[0], &world.http.requests()[0]);
    assert_eq!(index.header("authorization").unwrap(), "Basic bWU6ZmFrZS10b2tlbi1mb3ItdGVzdHM=");
    assert_eq!(
        (files.header("authorization"), files.header("range")),
        (None, Some("bytes=0-".into()))
    );
    assert!(!format!("{index:?} {files:?}").contains("mine"));
    assert_eq!(guest.gateway.masker().mask(TOKEN), "[secret]");
}

#[test]
fn the_variable_comes_before_the_config_and_that_before_the_client() {
    let mut world = bare_world();
    let missing = found(&world, Registry::Npm).unwrap_err();
    assert_has(&missing.help.unwrap(), "ENVC_SOURCE_NPM");
    assert!(Gateway::on(world.machine(), world.spec("allow registry=npm", "")).is_err());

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
    let world = bare_world();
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
