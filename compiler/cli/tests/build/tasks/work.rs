//! `envc diff --task`, `envc handoff` and `envc sync`, from beside a task that runs.

use super::*;

const GUEST: &str = r#"set -e; echo mine > src/a; git commit -qam mine; echo loose > src/b; echo ready
    for _ in $(seq 1200); do git rev-parse -q --verify envc/upstream > /dev/null && break; sleep 0.1; done
    rm src/leak; git merge -q --no-edit envc/upstream > /dev/null; cp ci/job src/late"#;

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn a_running_task_shows_its_work_hands_it_off_and_takes_the_users_commits() {
    let body = r#"workspace { protect ci }
    login agent { keep "~/.agent/auth.json"; host "api.example" }"#;
    in_one_place(body, |host| {
        let mut task = host.start(GUEST);
        host.envc("handoff t").succeeds();
        assert_eq!(host.output("git show agent/t:src/a agent/t:src/b"), "mine\nloose\n");
        let first = host.output("git rev-parse agent/t");

        let token = "made-up-Token-7f3a9c0d1e2b4a5c";
        let leak = format!("echo {token} | tee ~/.agent/auth.json > src/leak");
        host.output(&format!("$ENVC exec t -- bash -c '{leak}' < /dev/null"));
        host.envc("diff --task t").prints(&["+mine", "+loose", "+*****"]);
        host.envc("handoff t").fails(1, &["`src/leak`"]);
        assert_eq!(host.output("git rev-parse agent/t"), first);

        host.output("echo stricter > ci/job; git commit -qam stricter");
        host.envc("sync t").succeeds().says(&["1 commit"]);
        assert_eq!(task.wait().unwrap().code(), Some(0));
        host.output(&format!("git merge-base --is-ancestor {} agent/t", first.trim()));
        assert_eq!(host.output("git diff --name-only HEAD agent/t"), "src/a\nsrc/b\nsrc/late\n");
        assert_eq!(host.output("git show agent/t:src/late"), "stricter\n");
        let logged = ["allowed agent/t", "denied agent/t", "allowed agent/t"];
        assert_eq!(host.logged("t", "handoff"), logged);
        host.envc("sync t").fails(2, &["is not running"]);

        let stored = host.output(
            "$RUN --yes --detach --task u -- sh -c 'cat ~/.agent/auth.json' < /dev/null > /dev/null
            for _ in $(seq 600); do cat ../state/v1/tasks/u/ending.json && break; sleep 0.1; done",
        );
        assert!(stored.contains(&"*".repeat(token.len())) && !stored.contains(token), "{stored}");
    });
}
