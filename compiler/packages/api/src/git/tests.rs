use std::time::Duration;

use envc_error::Kind as ErrorKind;
use envc_fetch::FetchSettings;
use envc_fixtures::{FakeHost, Site, answer, run};
use envc_store::{Keep, Store};

use super::*;

/// A user whose `insteadOf` leads `https://git.example/` to a folder.
struct Machine {
    fake: FakeHost,
    host: HostEnvironment,
    store: Store,
}

impl Machine {
    fn new() -> Self {
        let mut fake = FakeHost::default();
        fake.variables.push(("PATH", std::env::var("PATH").unwrap()));
        fake.variables.push(("GIT_CONFIG_NOSYSTEM", "1".into()));
        let rule =
            format!("[url \"{}/\"]\ninsteadOf = https://git.example/", fake.home().display());
        fake.write(".gitconfig", format!("[user]\nname = T\nemail = t@envc.example\n{rule}\n"));
        let store = Store::open(&fake.home().join("store")).unwrap();
        Self { host: HostEnvironment { variables: fake.variables() }, fake, store }
    }

    fn shell(&self, script: &str) -> String {
        let mut shell = self.host.command("sh");
        run(shell.args(["-ec", script]).current_dir(self.fake.home()))
            .succeeds()
            .stdout
            .trim()
            .into()
    }

    /// Commits what `script` does in the repository `name`.
    fn commit(&self, name: &str, script: &str) -> String {
        self.shell(&format!(
            "git init -q {name}; cd {name}; {script}; git add .; git commit -qm c; git rev-parse HEAD"
        ))
    }

    fn download(&self, url: &str, commit: &str) -> Result<envc_store::Digest> {
        let settings =
            FetchSettings { stall_timeout: Duration::from_secs(10), ..Default::default() };
        snapshot::download(
            &self.host,
            Remote::of(url)?,
            commit,
            &Fetcher::new(&self.store, &settings),
        )
    }

    fn offline(&self) -> Fetcher<'_> {
        Fetcher::new(&self.store, &FetchSettings { offline: true, ..Default::default() })
    }
}

#[test]
fn an_address_loses_its_login_and_can_be_nothing_but_an_address() {
    for (text, shown) in [
        ("git+https://me:secret@Git.example:8443/a/b.git", "https://git.example:8443/a/b.git"),
        ("ssh://git:secret@git.example/a", "ssh://git@git.example/a"),
        ("git+ssh://git@git.example:a/b", "git@git.example:a/b"),
    ] {
        assert_eq!(Remote::parse(text).unwrap().to_string(), shown);
    }
    for text in [
        "/srv/a",
        "file:///srv/a",
        "ext::true",
        "ssh://-option/a",
        "git.example:-option",
        "https://git.example/a/%2E%2e/b",
        "https://git.example/a b",
        "https://git.example/a?token=secret",
        "me:secret@git.example:a",
    ] {
        assert!(Remote::parse(text).is_none(), "{text}");
    }
}

#[test]
fn a_commit_has_one_hash_however_it_is_packed_or_served_and_then_needs_no_network() {
    let machine = Machine::new();
    let inner = machine.commit("inner", "echo inner > note");
    let commit = machine.commit(
        "outer",
        "echo outer > note; git clone -q ../inner sub; git clone -q ../inner unwanted
        printf '[submodule \"s\"]\\npath = sub\\nurl = ../inner\\n' > .gitmodules
        printf '[submodule \"u\"]\\npath = unwanted\\nurl = ../gone\\nupdate = none' >> .gitmodules",
    );
    let source = GitSource { url: "https://git.example/outer".into(), commit };
    assert_eq!(fetch(&source, &machine.offline()).unwrap_err().kind, ErrorKind::Offline);
    let first = machine.download(&source.url, &source.commit).unwrap();

    // The first protocol gives out only the tips of branches.
    machine.commit("outer", "echo later > note");
    machine.shell("git -C outer gc -q; git config --global protocol.version 0");
    assert_eq!(machine.download(&source.url, &source.commit).unwrap(), first);
    let missing = machine.download(&source.url, &inner).unwrap_err();
    assert!(missing.message.contains("has no commit"), "{missing:?}");

    machine.download("https://git.example/inner", &inner).unwrap();
    let fetcher = machine.offline();
    let notes = [("note".into(), b"outer\n".to_vec()), ("sub/note".into(), b"inner\n".to_vec())];
    assert_eq!(files_named(&source, "note", &fetcher).unwrap(), BTreeMap::from(notes));
    assert_eq!(fetcher.take_used().len(), 2);
    machine.store.collect(Keep::UsedWithin(Duration::MAX), false, || ()).unwrap();
    assert_eq!(fetch(&source, &fetcher).unwrap_err().kind, ErrorKind::Offline);
}

#[test]
fn a_reference_resolves_to_a_commit() {
    let machine = Machine::new();
    let old = machine.commit("a", "touch a");
    let new = machine.commit("a", "git tag -am v1 v1; git branch old/line; touch b");
    let fetcher = Fetcher::new(&machine.store, &FetchSettings::default());
    let remote = Remote::of("https://git.example/a").unwrap();
    let mut client = Client::new(&machine.host, &fetcher, remote).unwrap();
    for (reference, commit) in [("HEAD", &new), ("v1", &old), ("old/line", &old), (&old[..9], &old)]
    {
        assert_eq!(client.resolve(reference).unwrap(), *commit, "{reference}");
    }
    assert!(client.resolve("line").unwrap_err().message.contains("no branch or tag"));
}

#[test]
fn only_the_users_own_settings_lead_to_this_machine() {
    let (machine, site, commit) = (Machine::new(), Site::http(), "1".repeat(40));
    site.answer("/", |_| answer(403, "", ""));
    // This rule leaves the choice of the server to the project.
    machine.shell("git config --global url.https://.insteadOf git://");
    for (start, why) in [
        ("https://me:secret@127.0.0.1", "private network"),
        ("https://2130706433", "private network"),
        ("ssh://127.0.0.1", "private network"),
        ("git://127.0.0.1", "private network"),
        ("http://127.0.0.1", "neither https nor ssh"),
    ] {
        let error = machine.download(&format!("{start}:{}/a", site.port), &commit).unwrap_err();
        assert!(
            error.message.contains(why) && !format!("{error:?}").contains("secret"),
            "{error:?}"
        );
    }
    assert_eq!(site.connections(), 0);

    let url = format!("{}/a", site.url());
    let help = machine.download(&url, &commit).unwrap_err().help.unwrap();
    machine.shell(help.split('`').nth(1).unwrap());
    let refused = machine.download(&url, &commit).unwrap_err();
    assert!(refused.details.concat().contains("403"), "{refused:?}");
}

#[test]
fn a_server_that_stalls_is_given_up() {
    let (machine, site) = (Machine::new(), Site::http());
    site.answer("/", |_| envc_fixtures::Answer { cut: None, stalls: true, ..answer(200, "", "") });
    let url = site.url();
    machine.shell(&format!("git config --global url.{url}/.insteadOf https://slow.example/"));
    let settings =
        FetchSettings { stall_timeout: Duration::from_millis(200), ..Default::default() };
    let fetcher = Fetcher::new(&machine.store, &settings);
    let remote = Remote::of("https://slow.example/a").unwrap();
    let error = Client::new(&machine.host, &fetcher, remote).unwrap().resolve("HEAD").unwrap_err();
    assert_eq!(error.details, ["the server took too long"]);
}

#[test]
fn git_reads_the_objects_that_envc_writes() {
    let (machine, content) = (Machine::new(), "line\n".repeat(30_000));
    machine.fake.write("file", &content);
    let id = machine.shell("git init -q a; git hash-object file");
    let path = format!("a/.git/objects/{}/{}", &id[..2], &id[2..]);
    machine.fake.write(&path, mirror::loose_object("blob", content.as_bytes()));
    machine.shell(&format!("git -C a fsck --strict; git -C a cat-file blob {id} | cmp - file"));
}

#[test]
fn a_server_outside_a_policy_is_refused_even_if_the_store_has_the_commit() {
    let machine = Machine::new();
    let (url, commit) = ("https://git.example/a", machine.commit("a", "touch a"));
    machine.download(url, &commit).unwrap();
    let mut settings = FetchSettings::default();
    settings.hosts.permit_only("egress", &[]);
    let fetcher = Fetcher::new(&machine.store, &settings);
    let asked = Client::new(&machine.host, &fetcher, Remote::of(url).unwrap()).err();
    let stored = fetch(&GitSource { url: url.into(), commit }, &fetcher).err();
    for error in [asked, stored] {
        assert!(error.unwrap().message.contains("git.example:443, which a policy"));
    }
}
