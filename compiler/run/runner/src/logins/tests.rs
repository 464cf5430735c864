use std::os::unix::fs::{PermissionsExt, symlink};

use super::*;

const PATH: &str = "home/agent/.agent/auth.json";

/// A task's folder, and its side of the login.
struct Side(PathBuf, LoginFile);

impl Side {
    fn start(state: &Path, name: &str) -> Self {
        let (task, path) = (state.join("tasks").join(name), Path::new(PATH));
        make_folder(&task.join(OWN), path.parent().unwrap()).unwrap();
        let mut file = LoginFile::new(path.into(), "logins/agent/key/0".into());
        file.start(&task).unwrap();
        Self(task, file)
    }

    fn path(&self) -> PathBuf {
        self.0.join(OWN).join(PATH)
    }

    fn text(&self) -> Option<String> {
        fs::read_to_string(self.path()).ok()
    }

    fn refresh(&self, text: &str) {
        let draft = self.path().with_extension("new");
        fs::write(&draft, text).and_then(|()| fs::rename(&draft, self.path())).unwrap();
    }

    fn settle(&mut self) {
        (0..2).for_each(|_| self.1.share(&self.0).unwrap());
    }
}

#[test]
fn a_refresh_reaches_other_tasks_and_a_logout_reaches_all() {
    let state = tempfile::tempdir().unwrap();
    let tasks = Tasks::open(state.path()).unwrap();
    let [mut a, mut b, idle] = ["a", "b", "idle"].map(|name| Side::start(tasks.root(), name));
    assert!(!is_kept(&tasks, "agent"));
    a.refresh("one");
    fs::write(a.path().with_file_name("settings.json"), "hooks").unwrap();
    a.settle();
    b.settle();
    assert_eq!(b.text().as_deref(), Some("one"));
    assert!(is_kept(&tasks, "agent") && !b.path().with_file_name("settings.json").exists());
    let mode = fs::metadata(tasks.root().join(STORE)).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o700);

    // Neither a task that still has the old token nor one that lost its file undoes a refresh.
    let stale = Side::start(tasks.root(), "stale");
    b.refresh("two");
    b.1.clone().end(&b.0).unwrap();
    assert_eq!(b.text(), None);
    [stale, idle].into_iter().for_each(|side| side.1.end(&side.0).unwrap());
    a.settle();
    assert_eq!(a.text().as_deref(), Some("two"));

    assert!(forget(&tasks, "../tasks").is_err());
    forget(&tasks, "agent").unwrap();
    a.settle();
    assert!(a.text().is_none() && !is_kept(&tasks, "agent"));
}

#[test]
fn a_link_a_pipe_or_a_huge_file_is_no_login() {
    let state = tempfile::tempdir().unwrap();
    let (tasks, outside) = (Tasks::open(state.path()).unwrap(), state.path().join("auth.json"));
    fs::write(&outside, "the host's").unwrap();
    let mut side = Side::start(tasks.root(), "a");
    let path = side.path();
    let plants: [&dyn Fn(); 3] = [
        &|| symlink(&outside, &path).unwrap(),
        &|| rustix::fs::mkfifoat(rustix::fs::CWD, &path, rustix::fs::Mode::RWXU).unwrap(),
        &|| fs::write(&path, vec![b'x'; 1 << 20]).unwrap(),
    ];
    for plant in plants {
        plant();
        side.settle();
        fs::remove_file(&path).unwrap();
    }
    let folder = path.parent().unwrap();
    fs::remove_dir(folder).and_then(|()| symlink(state.path(), folder)).unwrap();
    side.settle();
    assert!(!is_kept(&tasks, "agent"));

    let mut other = Side::start(tasks.root(), "b");
    other.refresh("token");
    other.settle();
    assert!(side.1.share(&side.0).is_err());
    side.1.end(&side.0).unwrap();
    assert_eq!(fs::read_to_string(outside).unwrap(), "the host's");
}

#[test]
fn what_a_run_with_a_key_kept_is_there_once_for_a_run_with_a_login() {
    let task = tempfile::tempdir().unwrap();
    let (task, folder) = (task.path(), Path::new("home/agent/.agent"));
    let (kept, own) = (task.join("upper").join(folder), task.join(OWN).join(folder));
    fs::create_dir_all(kept.join("chats")).unwrap();
    fs::write(kept.join("chats/one"), "early").unwrap();
    symlink(task, kept.join("link")).unwrap();
    inherit(task, folder).unwrap();
    assert_eq!(fs::read_to_string(own.join("chats/one")).unwrap(), "early");
    assert!(own.join("link").is_symlink());

    fs::write(own.join("chats/one"), "late").unwrap();
    inherit(task, folder).unwrap();
    let texts = [own, kept].map(|it| fs::read_to_string(it.join("chats/one")).unwrap());
    assert_eq!(texts, ["late", "early"]);
}
