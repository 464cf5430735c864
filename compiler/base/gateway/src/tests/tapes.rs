//! Downloads that are recorded, and replayed.

use envc_fixtures::{answer, gzip};
use envc_schema::lock::{LockedAnswer, Reply};
use envc_schema::model::Registry;
use envc_store::Digest;

use super::*;
use crate::{Tape, TapeMode};

/// A source with an index's page, a file, two redirects and a file that needs a login.
fn mirror() -> Site {
    let site = Site::http();
    let page = format!("see http://near.example:{}/npm/a.tgz", site.port);
    let page = gzip(page.as_bytes());
    site.answer("/npm/page", move |_| {
        answer(200, "Content-Type: application/json\r\nContent-Encoding: gzip", page.clone())
    });
    site.answer("/npm/a.tgz", |seen| match seen.header("if-none-match") {
        Some(_) => answer(304, "", ""),
        None => answer(200, "ETag: \"1\"", "the file"),
    });
    site.answer("/npm/latest", |_| answer(302, "Location: /npm/a.tgz", ""));
    site.answer("/npm/signed", |_| answer(302, "Location: /npm/a.tgz?token=hunter2", ""));
    site.answer("/npm/private", |_| answer(401, "", ""));
    site.answer("/", |_| answer(404, "", ""));
    site
}

struct Taped {
    guest: Client,
    tape: Arc<Tape>,
    source: String,
}

impl Taped {
    fn new(site: &Site, mode: TapeMode, store: &TempDir) -> Self {
        let (world, source) = (World::new(), format!("http://near.example:{}/npm", site.port));
        let mut spec = world.spec("allow registry=npm", "");
        spec.registries = vec![(Registry::Npm, vec![source.parse().unwrap()])];
        let tape = Arc::new(Tape::new(mode, &spec.registries, store.path()).unwrap());
        let guest = world.start(spec);
        guest.gateway.set_tape(tape.clone());
        Self { guest, tape, source }
    }

    fn replaying(site: &Site, answers: &[LockedAnswer], store: &TempDir) -> Self {
        Self::new(site, TapeMode::Replay { answers: answers.to_vec(), is_offline: false }, store)
    }

    /// `request` starts with a path below the source.
    fn curl(&self, request: &str) -> String {
        self.guest.curl(&format!("-L {}/{request}", self.source))
    }

    #[track_caller]
    fn gets_everything(&self) {
        assert_has(&self.curl("page"), &format!("see {}/a.tgz", self.source));
        assert_has(&self.curl("a.tgz -I"), "ength: 8");
        for request in ["a.tgz -r 1-2", "latest", "signed", "a.tgz?key=hunter2"] {
            assert!(self.curl(request).ends_with("\r\n\r\nthe file"), "{request}");
        }
        assert_has(&self.curl("absent"), "HTTP/1.1 404");
        assert_has(&self.curl("a.tgz -d x"), "can only download");
    }
}

fn recorded(store: &TempDir) -> Vec<LockedAnswer> {
    let recording = Taped::new(&mirror(), TapeMode::Record, store);
    recording.gets_everything();
    recording.tape.answers()
}

#[test]
fn a_recording_names_no_mirror_and_is_replayed_behind_another() {
    let [full, other, empty] = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let answers = recorded(&full);
    assert_eq!(answers, recorded(&other));
    let text = format!("{answers:?}");
    assert!(!text.contains("near.example") && !text.contains("hunter2"), "{text}");
    let latest = answers.iter().find(|it| it.address == "{source:npm:0}/latest").unwrap();
    assert_eq!(latest.reply, Reply::Redirect("{source:npm:0}/a.tgz".into()));

    let site = mirror();
    let warm = Taped::replaying(&site, &answers, &full);
    warm.gets_everything();
    assert_has(&warm.curl("other"), "the lock has no such download");
    assert_eq!(site.connections(), 0);

    let cold = Taped::replaying(&site, &answers, &empty);
    assert!(cold.curl("signed").ends_with("the file"));
    cold.gets_everything();
    assert_eq!(paths(&site), ["GET /npm/signed", "GET /npm/a.tgz?token=hunter2", "GET /npm/page"]);
    assert!(cold.tape.proof().exists());
}

#[test]
fn a_file_that_has_changed_or_gone_never_reaches_the_step_and_fails_it() {
    let answers = recorded(&tempfile::tempdir().unwrap());
    for (status, why) in [(200, "has the wrong hash"), (404, "answered 404"), (403, "login")] {
        let (site, store) = (Site::http(), tempfile::tempdir().unwrap());
        site.answer("/", move |_| answer(status, "", "tampered"));
        let replay = Taped::replaying(&site, &answers, &store);
        let shown = replay.curl("a.tgz");
        assert!(shown.contains("HTTP/1.1 502") && !shown.contains("tampered"), "{shown}");
        assert_has(&replay.tape.troubles().join("\n"), why);
        assert!(!replay.tape.proof().exists());
    }
}

#[test]
fn a_recipes_downloads_are_kept_under_their_first_address_and_not_fetched_twice() {
    let (site, store) = (mirror(), tempfile::tempdir().unwrap());
    for _ in 0..2 {
        let recipe = Taped::new(&site, TapeMode::Learn, &store);
        assert!(recipe.curl("signed").ends_with("the file"));
        assert_has(&recipe.curl("page"), "see http");
        for request in ["absent", "private", "a.tgz -I"] {
            recipe.curl(request);
        }
        let downloads = recipe.tape.downloads();
        let within = Vec::from_iter(downloads.iter().map(|it| it.within_source.clone().unwrap()));
        assert_eq!(within, [(0, "page".to_owned()), (0, "signed".to_owned())]);
        assert_eq!(downloads[0].blob.digest, Digest::of(format!("see {}/a.tgz", recipe.source)));
        assert_eq!(downloads[1].blob.digest, Digest::of("the file"));
        assert_has(&recipe.tape.troubles().join("\n"), "/npm/private answered 401");
    }
    let requests = site.requests();
    assert_eq!(requests.iter().filter(|seen| seen.header("if-none-match").is_some()).count(), 1);
}
