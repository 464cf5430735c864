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
