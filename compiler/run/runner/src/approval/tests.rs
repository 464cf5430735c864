use envc_schema::{Loader, MemoryFiles, Repository, Sources};
use tempfile::TempDir;

use super::*;

/// A repository, a state folder and a store, side by side.
struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        let machine = Self(tempfile::tempdir().unwrap());
        for folder in ["repo/data", "other", "store/blobs"] {
            fs::create_dir_all(machine.path(folder)).unwrap();
        }
        machine
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    /// `@` in `body` stands for the machine's folder.
    fn reach(&self, repository: &str, body: &str) -> Result<HostGrants> {
        let body = body.replace('@', self.path("").to_str().unwrap());
        let mut files = MemoryFiles::default();
        files.write("/repo/.git/HEAD", "");
        let image = if body.starts_with("image") { "" } else { "image { debian trixie }" };
        files.write("/repo/envc.kdl", format!("envc 1\nenvironment a {{\n{image}\n{body}\n}}\n"));
        let root = Repository::around(&files, Path::new("/repo"));
        let loader = Loader { repository: &root, rules: &[] };
        let definition = loader.definition(Path::new("/repo/envc.kdl"), &mut Sources::new("/repo"));
        let (environment, tasks) =
            (definition.unwrap().environments.remove(0), Tasks::open(&self.path("state"))?);
        HostGrants::of(&environment, &self.path(repository), &tasks, &self.path("store"))
    }

    fn asks(&self, body: &str) -> String {
        let new = self.reach("repo", body).unwrap().new.join("; ");
        new.replace(self.path("").to_str().unwrap(), "@")
    }
}

#[test]
fn each_way_into_the_host_is_asked_for() {
    let machine = Machine::new();
    std::os::unix::fs::symlink(machine.path("other"), machine.path("repo/link")).unwrap();
    let step = r#"image { debian trixie; step s { run a; allow "a.example" address="10.0.0.1" } }"#;
    for (body, asked) in [
        (r#"network { allow "a.example" }"#, ""),
        (r#"mount data at="/d""#, "read ./data"),
        (r#"mount link at="/d" writable=#true"#, "read and write @other"),
        (r#"workspace "@other""#, "work on @other, outside this repository"),
        ("user root", "run as root in the guest"),
        ("network { publish 8000 }", "listen on port 8000 of this machine"),
        (r#"network { forward db host="a:1" port=2 }"#, "connect to a:1 from this machine"),
        (r#"network { allow "10.0.0.0/8" }"#, "connect to 10.0.0.0/8, port 443"),
        (step, "connect to a.example at 10.0.0.1, port 443"),
        (
            "image { debian trixie; step s { run a } }
            credential k { from env=K; expose env=K; during build }",
            "read $K",
        ),
        (
            r#"credential k { from command=mint; inject "a.example" bearer=#true }"#,
            "run `mint` on this machine; send the output of `mint` to a.example",
        ),
        (
            r#"workspace mode=bind { hide ".env" }"#,
            "bind the workspace with the `hide` patterns `.env`; \
             bind the workspace with no `only` patterns; \
             bind the workspace with no `protect` patterns; read and write ./",
        ),
    ] {
        assert_eq!(machine.asks(body), asked, "{body}");
    }
}

/// These hashes stand in people's CI settings. An earlier envc printed them, for every kind of key.
#[test]
fn hashes_never_change() {
    let machine = Machine::new();
    fs::write(machine.path("repo/key.json"), "").unwrap();
    let unused =
        r#"credential c { from command="mint -s"; inject "c.example" bearer=#true; during build }"#;
    let all = r#"image { debian trixie; step s { run a; allow "b.example" address="10.0.0.2"; allow "c.example" } }
        workspace mode=bind { hide ".env" "!a/.env"; protect data }
        mount data at="/d"
        mount "/usr/share" at="/s"
        user root
        network { allow "10.0.0.0/8" port="*"; allow "a.example" address="10.0.0.1"; deny "a.example" }
        network { forward db host="a:1" port=2; publish 8000 }
        credential e { from env=K; expose env=K; inject "*.e.example" bearer=#true }
        credential f { from file="key.json" json="/a"; expose file="/k" }
        credential g { from file="key.json"; inject "g.example" bearer=#true }"#;
    let hash = |body| machine.reach("repo", &format!("{body}\n{unused}")).unwrap().hash();
    assert_eq!(hash(all), "394714be6962602ed4319aa7784b1dba");
    assert_eq!(hash(r#"workspace "/usr/share""#), "c9446d4e9b94c9840edec1a7ed266f00");
}

#[test]
fn a_yes_covers_only_that_reach_in_that_repository() {
    let (machine, both) = (Machine::new(), "user root\nnetwork { publish 8000 }");
    let hash = |body| machine.reach("repo", body).unwrap().hash();
    let before = hash(both);
    machine.reach("repo", "user root").unwrap().remember().unwrap();
    assert_eq!(machine.asks(both), "listen on port 8000 of this machine");
    assert_eq!(machine.reach("other", "user root").unwrap().new.len(), 1);
    machine.reach("repo", "network { publish 8000 }").unwrap().remember().unwrap();
    assert_eq!(machine.asks(both), "");
    assert!(hash(both) == before && hash("user root") != before);
}

#[test]
fn approvals_that_cannot_be_read_are_an_error() {
    let machine = Machine::new();
    let file = machine.reach("repo", "user root").unwrap().file;
    for text in ["{", r#"{"version": 2, "repository": "/", "approved": []}"#] {
        fs::write(&file, text).unwrap();
        assert!(machine.reach("repo", "user root").is_err() && machine.reach("repo", "").is_ok());
    }
    fs::remove_file(&file).and_then(|()| fs::create_dir(&file)).unwrap();
    assert!(machine.reach("repo", "user root").is_err());
}

#[test]
fn no_mount_gives_envcs_own_folders() {
    let machine = Machine::new();
    let mount = |path, writable| {
        machine.reach("repo", &format!(r#"mount "@{path}" at="/d" writable=#{writable}"#))
    };
    for (path, writable) in [("state", false), ("state/v1/tasks", false), ("store/blobs", true)] {
        assert!(mount(path, writable).is_err(), "{path}");
    }
    assert!(mount("store", false).is_ok() && mount("other", true).is_ok());
}
