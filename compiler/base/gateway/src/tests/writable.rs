//! A credential takes no code and no link from a place that a guest can write.

use std::os::unix::fs::symlink;

use super::*;

fn paths_in(world: &World, own: &[&str]) -> WritablePaths {
    let root = world.host.home().canonicalize().unwrap();
    let own = own.iter().map(|name| root.join(name)).collect();
    WritablePaths { own, record: Some(root.join("record")) }
}

/// The value, or the error and its help.
fn read(world: &World, source: &str) -> String {
    let spec = world.spec("", &format!("credential key {{ from {source}; expose env=KEY }}"));
    match Gateway::on(world.machine(), spec) {
        Ok(gateway) => gateway.variables().remove(0).1,
        Err(error) => format!("{error}: {}", error.help.as_deref().unwrap_or_default()),
    }
}

#[test]
#[ignore = "needs root or user namespaces"]
fn a_command_sees_nothing_that_a_guest_could_write() {
    let mut world = World::new();
    for name in ["tools/a/mint", "single", "earlier\n%/mint"] {
        world.host.write(name, "echo guest");
    }
    world.host.write("wrapper", ". tools/a/mint");
    world.host.write("own", "echo own");
    symlink("tools/a", world.host.home().join("link")).unwrap();
    paths_in(&world, &["earlier\n%", "gone"]).remember().unwrap();
    world.writable = paths_in(&world, &["tools/a", "tools", "single"]);
    for command in ["sh wrapper", "sh link/mint", "sh ~/single", "sh earlier*/mint"] {
        let error = read(&world, &format!("command={command:?}"));
        assert_has(&error, "what a guest can write is empty");
        assert_has(&error, "delete its line in");
    }
    assert_eq!(read(&world, r#"command="sh own""#), "own");
    assert!(world.host.home().join("tools/a/mint").exists());

    // As with `mode=bind`, where the command starts in the guest's folder.
    world.writable = paths_in(&world, &[""]);
    assert_eq!(read(&world, r#"command="echo sees $(ls)nothing""#), "sees nothing");
}

#[test]
#[ignore = "needs root or user namespaces"]
fn a_refresh_knows_of_tasks_that_started_meanwhile() {
    let mut world = World::new();
    world.host.write("tools/mint", "echo fake-first");
    world.writable = paths_in(&world, &[]);
    let guest = world.guest_with_key(r#"command="sh tools/mint""#, "bearer=#true");
    paths_in(&world, &["tools"]).remember().unwrap();
    world.host.write("tools/mint", "touch ran; echo fake-second");
    world.sleep(60);
    guest.passes("https://api.example:HTTPS/");
    assert!(!world.host.home().join("ran").exists());
    assert_eq!(world.https.requests()[0].header("authorization"), None);
}

#[test]
fn a_file_is_not_read_through_a_link_that_a_guest_can_make() {
    let mut world = World::new();
    world.host.write("private/key", "private");
    world.host.write("work/plain", "plain");
    for (link, to) in [
        ("work/key", "../private/key"),
        ("work/folder", "../private"),
        ("indirect", "work/key"),
        ("own", "work/../private/key"),
        ("loop", "loop"),
    ] {
        symlink(to, world.host.home().join(link)).unwrap();
    }
    world.writable = paths_in(&world, &["work"]);
    for file in ["work/key", "work/folder/key", "indirect"] {
        assert_has(&read(&world, &format!("file={file:?}")), "a link that a guest can make");
    }
    assert_has(&read(&world, "file=loop"), "cannot be read");
    assert_eq!(read(&world, "file=own"), "private");
    assert_eq!(read(&world, r#"file="work/plain""#), "plain");
}

#[test]
fn a_record_that_cannot_be_read_stops_the_command() {
    let mut world = World::new();
    world.writable = paths_in(&world, &[]);
    for (record, reason) in [(&b"/a\nb\n"[..], "record:2 is not"), (b"/\xff", "could not read")] {
        world.host.write("record", record);
        assert_has(&read(&world, r#"command="echo ran""#), reason);
    }
}
