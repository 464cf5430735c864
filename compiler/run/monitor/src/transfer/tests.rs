use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;

use super::*;
use crate::frame;

/// The folders `from`, `to` and `outside`.
struct Ends {
    folder: tempfile::TempDir,
    known: Known,
    room: Room,
}

impl Ends {
    fn new(script: &str) -> Self {
        let (folder, room) = (tempfile::tempdir().unwrap(), Room { bytes: 64 << 20, files: 100 });
        let ends = Self { folder, known: Known::default(), room };
        ends.shell(&format!("mkdir from to outside; echo mine > outside/file; cd from; {script}"));
        ends
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn shell(&self, script: &str) -> String {
        let mut command = Command::new("sh");
        let ran = command.args(["-ec", script]).current_dir(self.path("")).output().unwrap();
        assert!(ran.status.success(), "{script}: {ran:?}");
        String::from_utf8_lossy(&ran.stdout).into()
    }

    fn receive(&self, line: UnixStream) -> io::Result<Received> {
        let drafts = tempfile::tempdir_in(self.path("")).unwrap();
        let [root, open] = [&*self.path("to"), drafts.path()].map(|it| File::open(it).unwrap());
        Destination { root, drafts: open, owner: None, is_read_only: false, room: self.room }
            .receive(&line)
    }

    /// The line breaks after `most` bytes.
    fn carry(&mut self, most: u64) -> io::Result<Received> {
        let (tree, mut known) =
            (Tree::at(&self.path("from")).unwrap(), std::mem::take(&mut self.known));
        let [(sender, near), (far, receiver)] = [(); 2].map(|()| UnixStream::pair().unwrap());
        let received = std::thread::scope(|threads| {
            threads.spawn(|| known.send(&tree, &sender));
            threads.spawn(|| {
                _ = frame::pump((&near).take(most), |bytes| (&far).write_all(bytes));
                far.shutdown(Shutdown::Write)
            });
            threads.spawn(|| {
                _ = frame::pump(&far, |bytes| (&near).write_all(bytes));
                near.shutdown(Shutdown::Both)
            });
            self.receive(receiver)
        });
        self.known = known;
        received
    }

    fn given(&self, changes: &[Change]) -> io::Result<Received> {
        let (sender, receiver) = UnixStream::pair().unwrap();
        changes.iter().chain([&Change::End]).for_each(|it| frame::send(&sender, it).unwrap());
        self.receive(receiver)
    }

    #[track_caller]
    fn assert_same(&self) {
        let list = |side: &str| {
            self.shell(&format!(
                "cd {side}; find . -mindepth 1 -type d -printf '%p %m\\n' -o ! -type p ! -type d \
                 -printf '%p %y %m %s %T@ %l\\n' | sort; find . -type f -size -999 -exec cksum {{}} + | sort"
            ))
        };
        assert_eq!(list("from"), list("to"));
    }
}

#[test]
fn only_what_has_changed_is_sent_again() {
    let mut ends = Ends::new(
        "mkdir -p a/b empty; echo 1 > a/b/c; echo 2 > same; echo 3 > edited; seq 30000 > long; mkfifo pipe
        ln -s ../outside link; echo > \"$(printf 'odd\\n\\377')\"; truncate -s 1G holes; sleep 0.1",
    );
    ends.carry(u64::MAX).unwrap();
    ends.assert_same();
    assert_eq!(fs::metadata(ends.path("to/holes")).unwrap().blocks(), 0);

    ends.shell(
        "cd from; rm -r a link long; echo now a file > a; mkdir link; echo 4 > link/file; chmod +x holes
        touch -r edited time; echo 5 > edited; touch -r time edited; rm time",
    );
    let placed = ends.carry(u64::MAX).unwrap().placed;
    let placed = Vec::from_iter(placed.iter().map(|(path, _)| path.to_str().unwrap()));
    assert_eq!(placed, ["a", "edited", "holes", "link", "link/file"]);
    ends.assert_same();
    assert_eq!(ends.shell("cat outside/*"), "mine\n");
}

#[test]
fn a_transfer_that_breaks_changes_nothing_and_the_next_makes_up_for_it() {
    let mut ends = Ends::new("seq 20000 > old; echo 1 > edited");
    ends.carry(u64::MAX).unwrap();
    ends.shell("cd from; mv old renamed; echo 2 > edited");
    for most in [0, 5, 150, 50_000] {
        assert!(ends.carry(most).is_err());
        assert_eq!(ends.shell("ls to; cat to/edited"), "edited\nold\n1\n");
    }
    ends.carry(u64::MAX).unwrap();
    ends.assert_same();
}

#[test]
fn a_file_that_does_not_fit_is_named_and_costs_no_other() {
    let mut ends = Ends::new("echo 1 > old");
    ends.carry(u64::MAX).unwrap();
    ends.shell("cd from; mv old large; seq 900000 >> large; echo 2 > small");
    ends.room.bytes = 4 << 20;
    assert_eq!(ends.carry(u64::MAX).unwrap().notes, ["large: there is no room for it"]);
    assert_eq!(ends.shell("ls to"), "old\nsmall\n");
    ends.room.bytes = 64 << 20;
    assert!(ends.carry(u64::MAX).unwrap().notes.is_empty());
    ends.assert_same();

    ends.shell("cd from; touch $(seq 101)");
    assert!(ends.carry(u64::MAX).is_err());
    assert_eq!(ends.shell("ls to"), "large\nsmall\n");
}

#[test]
fn nothing_outside_the_folder_is_written_or_removed() {
    let ends = Ends::new("ln -s ../outside ../to/link; ln ../outside/file ../to/second-name");
    let file = |path: &str| {
        [Change::File { path: path.into(), mode: 0o6777, time: (1, 0) }, Change::Close { size: 1 }]
    };
    let absolute = ends.path("outside/file").display().to_string();
    for path in ["../outside/file", "link/../../outside/file", &absolute, "", ".", "a\0b"] {
        assert!(ends.given(&file(path)).is_err(), "{path}");
        assert!(ends.given(&[Change::Remove { path: path.into() }]).is_err(), "{path}");
    }
    ends.given(&[Change::Remove { path: "link/file".into() }]).unwrap();
    let link = Change::Link { path: "new".into(), target: "../outside".into(), time: (1, 0) };
    let files = ["link/file", "new/file", "second-name"].into_iter().flat_map(file);
    ends.given(&Vec::from_iter([link].into_iter().chain(files))).unwrap();
    assert_eq!(ends.shell("cat outside/*; stat -c %a to/new/file"), "mine\n777\n");
}

#[test]
fn without_openat2_the_same_paths_open_and_none_passes_a_link() {
    let ends = Ends::new("mkdir a; touch a/file; ln -s ../outside out; ln -s a in");
    let root = File::open(ends.path("from")).unwrap();
    let inode = |opened: rustix::io::Result<File>| Some(opened.ok()?.metadata().unwrap().ino());
    let paths = ["", "a", "a/file", "a/none", "in", "in/file", "out", "out/file", "..", "/"];
    for (flags, expected) in [
        (OFlags::PATH | OFlags::NOFOLLOW, &["", "a", "a/file", "in", "out"][..]),
        (OFlags::RDONLY | OFlags::DIRECTORY, &["", "a"]),
    ] {
        for path in paths {
            let opened = inode(open_name_by_name(&root, path.as_ref(), flags));
            assert_eq!(opened.is_some(), expected.contains(&path), "{path}");
            assert_eq!(opened, inode(open_below(&root, path.as_ref(), flags)), "{path}");
        }
    }
}

#[test]
fn a_doubt_about_changes_sends_again_only_what_has_changed() {
    let mut ends = Ends::new("echo 1 > same; echo 1 > edited; sleep 0.05");
    ends.carry(u64::MAX).unwrap();
    let first = ends.known.clone();
    ends.shell("echo 22 > from/edited; sleep 0.05");
    ends.carry(u64::MAX).unwrap();
    assert!(ends.carry(u64::MAX).unwrap().placed.is_empty());
    ends.known.doubt_changes_since(&first);
    let placed = ends.carry(u64::MAX).unwrap().placed;
    assert_eq!(Vec::from_iter(placed.iter().map(|it| it.0.as_path())), [Path::new("edited")]);
}
