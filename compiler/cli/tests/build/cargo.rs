//! `dependencies cargo=`, from a fixture registry.

use crate::*;

pub(crate) fn serve(mut project: Project) -> Project {
    let url = &project.server.url;
    project.write("../served/index/config.json", format!(r#"{{"dl": "{url}/files/{{crate}}"}}"#));
    project.set("ENVC_SOURCE_CARGO", format!("sparse+{url}/index/"));
    project
}

fn project(locks: &str) -> Project {
    let project = serve(Project::tool());
    project.ask_for_more("tool", locks);
    project
}

fn sound(name: &str) -> Tar {
    let manifest = format!("package = {{ name = '{name}', version = '1.0.0' }}");
    let tar = Tar::default().file(&format!("{name}-1.0.0/Cargo.toml"), &manifest);
    tar.file(&format!("{name}-1.0.0/src/lib.rs"), "")
}

/// Publishes a crate, and returns its part of a Cargo.lock.
pub(crate) fn publish(project: &Project, name: &str, tar: &Tar) -> String {
    let (bytes, index) = (tar.gzip(), tame_index::CRATES_IO_INDEX);
    let hash = Digest::of(&bytes).hex();
    project.write(&format!("../served/files/{name}"), bytes);
    project.write(
        &format!("../served/index/1/{name}"),
        format!(r#"{{"name":"{name}","vers":"1.0.0","deps":[],"features":{{}},"cksum":"{hash}"}}"#),
    );
    format!(
        "[[package]]\nname = '{name}'\nversion = '1.0.0'\nsource = 'registry+{index}'\nchecksum = '{hash}'\n"
    )
}

#[test]
fn several_lock_files_add_up() {
    let project = project("dependencies cargo=\"one.lock\"\ndependencies cargo=\"two.lock\"");
    let [a, b, c] = ["a", "b", "c"].map(|name| publish(&project, name, &sound(name)));
    project.write("one.lock", format!("{a}{b}"));
    project.write("two.lock", format!("{b}{c}"));
    let built = project.build("");
    let image = Image::read(&built.path);
    for name in ["a", "b", "c"] {
        let manifest = image.get(&format!("opt/cargo/vendor/{name}-1.0.0/Cargo.toml"));
        assert_eq!(manifest.rights, "644 0:0");
    }
    assert!(image.text(".cargo/config.toml").contains("/opt/cargo/vendor"));
    assert_eq!(project.build("--no-cache --offline").digest, built.digest);

    project.write("two.lock", publish(&project, "b", &sound("b").file("b-1.0.0/x", "")));
    project.envc("build").fails(2, &["another checksum", "envc.kdl:7:"]);
}

#[test]
fn a_bad_crate_is_refused() {
    let project = project("dependencies cargo=\"Cargo.lock\"");
    project.envc("build").fails(2, &["Cargo.lock", "envc.kdl:6:"]);
    let holding = |manifest: &str| sound("a").file("a-1.0.0/Cargo.toml", manifest);
    for (tar, phrase) in [
        (sound("a").file("a-1.0.0/../../x", ""), "leaves the root"),
        (sound("a").file("b-1.0.0/src/lib.rs", ""), "outside its folder"),
        (sound("a").symlink("a-1.0.0/out", "/etc"), "neither a file nor a folder"),
        (Tar::default().file("a-1.0.0/x", ""), "no Cargo.toml"),
        (holding("package = { name = 'b', version = '1.0.0' }"), "it holds `b` 1.0.0"),
        (holding("package = { name = 'a', version = '0.9.0' }"), "it holds `a` 0.9.0"),
    ] {
        project.write("Cargo.lock", publish(&project, "a", &tar));
        project.envc("build").fails(3, &[phrase, "envc.kdl:6:"]);
    }
    project.write("Cargo.lock", publish(&project, "a", &sound("a")));
    project.server.fail("files", Fault::Corrupt, 1);
    project.envc("build").fails(3, &["wrong hash"]);
    project.server.fail("files", Fault::Status(404), 1);
    project.envc("build").fails(3, &["does not have `a` 1.0.0"]);
    project.assert_store_is_sound();
}

const TOKEN: &str = "Token s3cr3t%20+/=";

/// Adds the project `locked`, with crates from git and from the registry `corp`, which needs a token.
fn add_other_sources(project: &mut Project) -> Site {
    let (site, archive) = (Site::http(), sound("c").gzip());
    let (url, hash) = (site.url(), Digest::of(&archive).hex());
    let index = format!("sparse+{url}/index/");
    let entry = json!({ "name": "c", "vers": "1.0.0", "deps": [], "features": {}, "cksum": hash });
    let config = json!({ "dl": format!("{url}/files/{{crate}}"), "auth-required": true });
    site.answer("/", move |seen| match (seen.header("authorization"), seen.path.as_str()) {
        (None, _) => answer(401, "", ""),
        (Some(token), _) if token != TOKEN => answer(403, "", ""),
        (_, "/index/config.json") => answer(200, "", config.to_string()),
        (_, "/index/1/c") => answer(200, "", entry.to_string()),
        (_, "/files/c") => answer(200, "", archive.clone()),
        _ => answer(404, "", ""),
    });
    project.set("CARGO_REGISTRIES_CORP_INDEX", index.as_str());
    project.set("CARGO_REGISTRIES_CORP_TOKEN", TOKEN);

    let member = |name: &str| format!("[package]\nname = '{name}'\nversion.workspace = true\n");
    for (name, text) in [
        (
            "rust/Cargo.toml",
            "[workspace]\nmembers = ['a', 'b']\npackage.version = '0.3.0'\ndependencies.b.path = 'b'",
        ),
        (
            "rust/a/Cargo.toml",
            format!("{}[dependencies]\nb.workspace = true", member("a")).as_str(),
        ),
        ("rust/a/src/lib.rs", "extern crate b; pub use b::NOTE;"),
        ("rust/b/Cargo.toml", member("b").as_str()),
        ("rust/b/src/lib.rs", r#"pub const NOTE: &str = include_str!("../../../note");"#),
        ("note", "from git"),
    ] {
        project.write(&format!("../git/shared/{name}"), text);
    }
    let commit = project.output(
        r#"cd ../git; git config --global "url.$PWD/.insteadOf" https://git.example/
        cd shared; git init -q; git add .; git commit -qm one; git rev-parse HEAD"#,
    );
    let source = format!("git+https://git.example/shared?branch=main#{}", commit.trim());
    project.write(
        "locked/Cargo.toml",
        "[package]\nname = 'locked'\nedition = '2021'\n[workspace]\n[dependencies]
        a = { git = 'https://git.example/shared', branch = 'main' }
        c = { version = '1', registry = 'corp' }",
    );
    project.write("locked/src/main.rs", r#"fn main() { println!("{}", a::NOTE) }"#);
    project.write(
        "locked/Cargo.lock",
        format!(
            "version = 3
            [[package]]\nname = 'a'\nversion = '0.3.0'\nsource = '{source}'\ndependencies = ['b']
            [[package]]\nname = 'b'\nversion = '0.3.0'\nsource = '{source}'
            [[package]]\nname = 'c'\nversion = '1.0.0'\nsource = '{index}'\nchecksum = '{hash}'
            [[package]]\nname = 'locked'\nversion = '0.0.0'\ndependencies = ['a', 'c']"
        ),
    );
    site
}

#[test]
fn crates_come_from_git_and_from_a_registry_with_a_token() {
    let mut project = project("dependencies cargo=\"locked/Cargo.lock\"");
    let site = add_other_sources(&mut project);
    let index = project.variables.remove("CARGO_REGISTRIES_CORP_INDEX").unwrap();
    project.write(".cargo/config.toml", format!("registries.corp.index = '{index}'"));
    project.envc("build").fails(2, &["not on the internet", "CARGO_REGISTRIES_NAME_INDEX"]);
    assert_eq!(site.connections(), 0);

    project.set("CARGO_REGISTRIES_CORP_INDEX", index);
    for (token, status) in [("", "401"), ("expired", "403")] {
        project.set("CARGO_REGISTRIES_CORP_TOKEN", token);
        project.envc("build").fails(3, &[status]);
    }
    project.set("CARGO_REGISTRIES_CORP_TOKEN", TOKEN);
    let built = project.build("");
    let settings = Image::read(&built.path).text(".cargo/config.toml").to_string();
    assert!(settings.contains("git = \"https://git.example/shared\"\nbranch = \"main\""));
    assert!(settings.contains("[registries.\"corp\"]") && !settings.contains("s3cr3t"));

    project.output("git -C ../git/shared gc -q");
    project.empty_the_store();
    assert_eq!(project.build("").digest, built.digest);
    project.output("rm -rf ../git; $ENVC gc");
    assert_eq!(project.build("--no-cache --offline").digest, built.digest);
    project.assert_store_is_sound();
}

/// Adds two projects to the Rust example: one with those sources, and one with no lock.
/// Gives a script that runs both.
pub(crate) fn extend_example(project: &mut Project) -> &'static str {
    add_other_sources(project);
    project.write(
        "free/Cargo.toml",
        "[package]\nname = 'free'\n[workspace]\n[dependencies]\nsemver = '1'
        c = { version = '1', registry = 'corp' }",
    );
    project.write("free/src/lib.rs", "");
    let lines = r#"dependencies cargo="locked/Cargo.lock"; dependencies cargo="free/Cargo.toml""#;
    project.edit("envc.kdl", "apt cargo git", &format!("apt cargo git; {lines}"));
    project.envc("lock --yes").succeeds();
    assert!(project.lock().contains("registry:corp") && !project.lock().contains("s3cr3t"));
    project.commit();
    "(cd locked; cargo run --locked)
    (cd free; cp /opt/cargo/locks/free/Cargo.lock .; cargo update -q --workspace; cargo check --locked)"
}
