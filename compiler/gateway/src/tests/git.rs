//! Real git, through `git=fetch` and `git=push`.

use super::*;

const URL: &str = "https://api.example:HTTPS/acme/shop.git";

#[track_caller]
fn git(guest: &Guest, arguments: &str) -> String {
    let output =
        guest.run("git", &format!("-c user.name=T -c user.email=t@example.com {arguments}"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A guest, and a served repository with one packed commit and one loose one.
fn serve(world: &World, access: &str) -> (Guest, String) {
    let guest = world.guest(&format!(r#"allow "api.example" @https git={access} path="/acme/*""#));
    let bare = world.folder.path().join("acme/shop.git").display().to_string();
    git(&guest, "init -b main seed");
    git(&guest, "-C seed commit --allow-empty -m first");
    git(&guest, "-C seed gc");
    git(&guest, "-C seed commit --allow-empty -m second");
    git(&guest, &format!("clone --bare seed {bare}"));
    world.https.serve_git(world.folder.path());
    (guest, bare)
}

#[test]
fn fetch_admits_both_protocols_and_no_push() {
    let world = World::new();
    let (guest, bare) = serve(&world, "fetch");
    git(&guest, &format!("clone {URL} smart"));
    git(&guest, &format!("-c protocol.version=0 clone {URL} old"));
    let dumb = guest.run("env", &format!("GIT_SMART_HTTP=0 git clone {URL} dumb"));
    assert!(dumb.status.success(), "{dumb:?}");
    assert!(paths(&world.https).iter().any(|path| path.ends_with(".pack")));
    for clone in ["smart", "old", "dumb"] {
        assert_eq!(git(&guest, &format!("-C {clone} log --format=%s")), "second\nfirst\n");
    }

    let push = guest.run("git", "-C smart push origin HEAD:refs/heads/new");
    assert_has(&String::from_utf8_lossy(&push.stderr), r#"git=push path="/acme/shop.git/*""#);
    assert_eq!(git(&guest, &format!("-C {bare} branch --list new")), "");

    let before = world.https.requests().len();
    for request in [
        "-H Content-Type:application/x-git-receive-pack-request -d x URL/git-receive-pack",
        "-H Content-Type:application/x-git-upload-pack-request -d x URL/git-upload-pack?a=1",
        "-d x URL/issues/git-upload-pack",
        "URL/info/refs?service=git-upload-pack&service=git-receive-pack",
        "-X PUT URL/HEAD",
        "URL/settings",
        "URL/../../other/x.git/info/refs?service=git-upload-pack",
    ] {
        guest.is_refused(&request.replace("URL", URL), "no rule allows");
    }
    assert_eq!(world.https.requests().len(), before);
}

#[test]
fn push_admits_fetching_and_pushing_and_nothing_else() {
    let world = World::new();
    let (guest, bare) = serve(&world, "push");
    git(&guest, &format!("clone {URL} work"));
    git(&guest, "-C work commit --allow-empty -m third");
    git(&guest, "-C work push");
    assert_eq!(git(&guest, &format!("-C {bare} log -1 --format=%s")), "third\n");
    guest.is_refused(&format!("-X DELETE {URL}"), "no rule allows");
}
