//! `download` and `copy`.

use crate::*;

pub(crate) fn download(project: &Project, name: &str, bytes: &[u8], rest: &str) -> String {
    project.write(&format!("../served/{name}"), bytes);
    let (url, hash) = (&project.server.url, Digest::of(bytes).hex());
    format!("download \"{url}/{name}\" sha256=\"{hash}\" {rest}")
}

#[test]
fn downloads_are_placed_or_unpacked_for_anyone_to_read() {
    let project = Project::tool();
    let archive = Tar::default().file("bin/run", "#!/bin/sh").file("notes", "text");
    let archive = archive.symlink("latest", "bin").gzip();
    let lines = [
        download(&project, "script", b"#!/bin/sh\n", "to=\"/bin/script\""),
        download(&project, "kit.tgz", &archive, "to=\"/opt/kit\" unpack=#true"),
        download(&project, "mine", b"data", "to=\"/home/agent/.config/data\""),
        download(&project, "other", b"other", "to=\"/opt/other\" platform=\"linux/arm64\""),
    ];
    project.add_to_image(&lines.join("\n"));
    let image = project.image();
    let rights = |path| image.get(path).rights.as_str();
    assert_eq!((rights("usr/bin/script"), image.text("bin")), ("755 0:0", "usr/bin"));
    assert_eq!([rights("opt/kit/bin/run"), rights("opt/kit/notes")], ["755 0:0", "644 0:0"]);
    assert_eq!(image.text("opt/kit/latest"), "bin");
    assert_eq!(rights("home/agent/.config"), "755 1000:1000");
    assert_eq!(rights("home/agent/.config/data"), "644 1000:1000");
    assert_eq!(image.find("opt/other").is_some(), cfg!(target_arch = "aarch64"));

    let first = project.build("").digest;
    assert_eq!(project.build("--offline --no-cache").digest, first);
}

#[test]
fn a_download_that_is_wrong_or_leaves_its_folder_is_refused_at_its_line() {
    let project = Project::tool();
    project.add_to_image(&download(&project, "file", b"promised", "to=\"/opt/file\""));
    project.write("../served/file", "swapped!");
    project.envc("build").fails(3, &["has the wrong hash", "envc.kdl:5:"]);
    let swapped = format!("../store/v1/blobs/sha256/{}", Digest::of("swapped!").hex());
    assert!(!project.path(&swapped).exists());

    for (bytes, why) in [
        (Tar::of(&["../../etc/passwd=x"]).bytes(), "leaves the root"),
        (Tar::of(&["up>/etc", "up/passwd=x"]).bytes(), "goes through a symlink"),
        (b"plain text".to_vec(), "neither a tar nor a zip"),
        (gzip(b"one file"), "neither a tar nor a zip"),
    ] {
        project.add_to_image(&download(&project, "kit", &bytes, "to=\"/opt/kit\" unpack=#true"));
        project.envc("build").fails(3, &[why, "envc.kdl:5:"]);
    }
    project.assert_store_is_sound();
}

#[test]
fn a_copy_has_only_what_every_checkout_has() {
    let project = Project::tool();
    project.add_to_image("copy \"config\" to=\"/etc/app\"\ncopy \"config/a\" to=\"/etc/alone\"");
    let setup = "git init -q; mkdir -p config/sub; echo a > config/a; echo b > config/sub/run
        chmod +x config/sub/run; ln -s /etc/hostname config/link; printf '.env\\nrun\\n' > .gitignore
        git add -f config/sub/run; echo private >> .git/info/exclude";
    project.output(setup);
    let built = project.build("");
    let image = Image::read(&built.path);
    assert_eq!([image.text("etc/app/a"), image.text("etc/alone")], ["a\n", "a\n"]);
    assert_eq!(image.get("etc/app/sub/run").rights, "755 0:0");
    assert_eq!(image.text("etc/app/link"), "/etc/hostname");

    let drift =
        "touch config/.env config/private; mkdir config/empty; chmod go= -R config; touch config/a";
    project.output(drift);
    assert_eq!(project.build("--no-cache").digest, built.digest);
}

#[test]
fn a_changed_file_rebuilds_from_its_stage_and_changes_only_its_layer() {
    let project = Project::tool();
    project.add_to_image("copy a to=\"/opt/a\"\ncopy b to=\"/opt/b\"\ncopy c to=\"/opt/c\"");
    project.output("touch a b c");
    let before = project.image().layer_digests;
    project.write("b", "new");
    let ran = project.envc("build --format json").says(&["starting at copy to /opt/b"]);
    let built = ran.artifacts().remove(0);
    let after = Image::read(&built.path).layer_digests;
    assert_eq!(after.iter().filter(|layer| !before.contains(layer)).count(), 1);
    assert_eq!(project.build("--no-cache").digest, built.digest);
}

#[test]
fn a_copy_of_nothing_or_over_a_folder_is_refused() {
    let project = Project::tool();
    for (line, phrase) in [
        ("copy missing to=\"/opt/a\"", "there is no `missing`"),
        ("copy key.asc to=\"/opt/new/\"", "end it with the file's name"),
        ("step s { run x; discard \"/opt/*.tmp\" }", "name one path"),
        ("copy key.asc to=\"/bin\"", "/bin is a folder"),
    ] {
        project.add_to_image(line);
        project.envc("build").fails(2, &[phrase, "envc.kdl:5:"]);
    }
}
