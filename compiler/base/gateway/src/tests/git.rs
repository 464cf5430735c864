//! Real git, through `git=fetch` and `git=push`.

use super::*;

const URL: &str = "https://api.example:HTTPS/acme/shop.git";

#[track_caller]
fn git(guest: &Client, arguments: &str) -> String {
    let output =
        guest.run("git", &format!("-c user.name=T -c user.email=t@example.com {arguments}"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A guest, and a served repository with one packed commit and one loose one.
fn serve(world: &World, access: &str) -> (Client, String) {
    let guest = world.guest(&format!(r#"allow "api.example" @https git={access} path="/acme/*""#));
    let bare = world.host.home().join("acme/shop.git").display().to_string();
    git(&guest, "init -b main seed");
    git(&guest, "-C seed commit --allow-empty -m first");
    git(&guest, "-C seed gc");
    git(&guest, "-C seed commit --allow-empty -m second");
    git(&guest, &format!("clone --bare seed {bare}"));
    world.https.serve_git(world.host.home());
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

/// What git shows of a push that fails.
#[track_caller]
fn refused_push(guest: &Client, arguments: &str) -> String {
    let output = guest.run("git", &format!("-C work push origin {arguments}"));
    assert!(!output.status.success(), "{arguments}");
    String::from_utf8(output.stderr).unwrap()
}

fn posts(world: &World) -> usize {
    paths(&world.https).iter().filter(|it| it.ends_with("git/git-receive-pack")).count()
}

#[test]
fn push_admits_only_the_tasks_own_branch() {
    let world = World::new();
    let (guest, bare) = serve(&world, "push");
    git(&guest, &format!("clone {URL} work"));
    git(&guest, &format!("-C {bare} config receive.advertisePushOptions true"));
    git(&guest, "-C work commit --allow-empty -m third");
    assert_has(&refused_push(&guest, "HEAD:agent/t"), "no rule allows a push to agent/t.");
    guest.gateway.set_branch("agent/t");
    git(&guest, "-C work push -o ci.skip origin HEAD:agent/t");
    assert_has(&guest.last_event().detail, "git-receive-pack refs/heads/agent/t");
    git(&guest, "-C work commit --allow-empty --amend -m fourth");
    git(&guest, "-C work push -f origin HEAD:agent/t");

    let before = git(&guest, &format!("-C {bare} for-each-ref"));
    git(&guest, "-C work commit --allow-empty -m fifth");
    for (arguments, reason) in [
        (":agent/t", "refs/heads/agent/t would be deleted"),
        ("HEAD:refs/tags/agent/t", "refs/tags/agent/t is not a branch"),
        ("HEAD:refs/for/main", "is not a branch"),
        ("-o merge_request.auto_merge HEAD:agent/t", "more than a branch"),
        ("-o mr.merge_when_pipeline_succeeds HEAD:agent/t", "more than a branch"),
        ("-o repo.private=false HEAD:agent/t", "more than a branch"),
        ("HEAD:agent/té", "no rule allows a push"),
        ("HEAD:refs/heads/-a", "no rule allows a push"),
        ("HEAD:refs/heads/a./b", "no rule allows a push"),
        ("HEAD:refs/heads/refs/a", "no rule allows a push"),
    ] {
        assert_has(&refused_push(&guest, arguments), reason);
        assert_eq!(guest.last_event().suggestion, None);
    }
    let shown = refused_push(&guest, "--atomic HEAD:agent/t HEAD:agent/t2 main");
    assert_has(&shown, "[remote rejected] main -> main (envc: ");
    assert_has(&shown, "this task's branch is agent/t");
    let line = guest.last_event().suggestion.unwrap();
    assert_has(&line, r#"git=push branches="main agent/t2" path="/acme/shop.git/*""#);
    assert_has(&shown, &line);
    guest.is_refused(&format!("-X DELETE {URL}"), "no rule allows");
    assert_eq!((git(&guest, &format!("-C {bare} for-each-ref")), posts(&world)), (before, 2));

    let (wider, work) = (world.guest(&line), guest.home.path().join("work"));
    git(&wider, &format!("-C {} push origin main", work.display()));
    assert_eq!(git(&guest, &format!("-C {bare} log -1 --format=%s")), "fifth\n");
}

#[test]
fn large_shallow_signed_and_sha256_pushes_are_judged_alike() {
    let world = World::new();
    let guest = world.guest(r#"allow "api.example" @https git=push branches="fix/*""#);
    let bare = world.host.home().join("acme/shop.git").display().to_string();
    git(&guest, "init --object-format=sha256 -b main seed");
    (0..2).for_each(|_| _ = git(&guest, "-C seed commit --allow-empty -m early"));
    git(&guest, &format!("clone --bare -c receive.certNonceSeed=a seed {bare}"));
    world.https.serve_git(world.host.home());
    git(&guest, &format!("clone --depth 1 {URL} work"));
    // Past its buffer, git sends a probe and then a chunked body.
    let noise = guest.run("head", "-c 3000000 /dev/urandom").stdout;
    fs::write(guest.home.path().join("work/noise"), noise).unwrap();
    git(&guest, "-C work add noise");
    git(&guest, "-C work commit -m large");
    assert_has(&refused_push(&guest, "HEAD:main"), "no rule allows a push to main");
    git(&guest, "-C work push origin HEAD:refs/heads/fix/large");

    assert!(guest.run("ssh-keygen", "-qt ed25519 -N  -f key").status.success());
    git(&guest, "-C work config gpg.format ssh");
    git(&guest, &format!("-C work config user.signingKey {}/key", guest.home.path().display()));
    git(&guest, "-C work config user.name T");
    git(&guest, "-C work config user.email t@example.com");
    assert_has(&refused_push(&guest, "--signed HEAD:main"), "no rule allows a push to main");
    git(&guest, "-C work push --signed origin HEAD:refs/heads/fix/a/signed");
    assert_has(&refused_push(&guest, ":fix/large"), "would be deleted");
    let refs = git(&guest, &format!("-C {bare} for-each-ref --format=%(refname:short):%(subject)"));
    assert_eq!(refs, "fix/a/signed:large\nfix/large:large\nmain:early\n");
}
