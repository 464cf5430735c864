//! A clone is deleted only when all that the agent made is on a branch.

use super::*;

const SUBMODULE: &str = "git init -q ../lib; git -C ../lib -c user.name=T -c user.email=t@envc.example commit -qm lib --allow-empty
    git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm lib";

impl Host {
    fn has_kept_clone(&self, task: &str) -> bool {
        self.path(&format!("state/v1/tasks/{task}/work")).exists()
    }
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn whatever_no_branch_holds_is_named_and_keeps_the_clone() {
    let aside = "echo x > src/a; git commit -qam x";
    let back = "git reset -q --hard HEAD~";
    let states = [
        (format!("{aside}; git tag try; {back}"), "`refs/tags/try` has commits"),
        (
            format!("{aside}; git tag try; git pack-refs --all; {back}"),
            "`refs/tags/try` has commits",
        ),
        (
            format!("{aside}; git update-ref refs/remotes/o/x HEAD; {back}"),
            "`refs/remotes/o/x` has",
        ),
        ("git tag -a v1 -m notes".into(), "`refs/tags/v1` has a message"),
        (
            "git tag b $(echo x | git hash-object -w --stdin)".into(),
            "`refs/tags/b` has a message or a file",
        ),
        ("git notes add -m why".into(), "`refs/notes/commits` has commits"),
        ("echo x > lib/fix.c".into(), "there are files in the submodule `lib`"),
        ("rmdir lib; echo x > lib".into(), "there are files in the submodule `lib`"),
        ("git init -q src".into(), "`src/` is a repository of its own"),
        (
            "git init -q target/x; git -C target/x commit -qm x --allow-empty".into(),
            "`target/x/` is a repository",
        ),
        (
            "mkdir -p .git/lfs/objects/ab; echo x > .git/lfs/objects/ab/c".into(),
            "`.git/lfs` has content",
        ),
        ("mv .git /tmp/g; echo gitdir: /tmp/g > .git".into(), "`.git` cannot be read"),
        (
            format!("echo y > src/a; git stash -q; {aside}; ! git stash pop -q"),
            "a conflict is unresolved",
        ),
    ];
    in_places("user:runc", "", |host| {
        host.shell(SUBMODULE);
        for (number, (script, phrase)) in states.iter().enumerate() {
            let ran = run(&mut host.guest(&format!("--task k{number}"), script)).succeeds();
            assert!(ran.stderr.contains(phrase), "{script}: {}", ran.stderr);
            assert!(host.has_kept_clone(&format!("k{number}")), "{script}");
        }
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn what_a_branch_can_hold_is_on_it() {
    let states = [
        ("echo WORK > src/a; git add src/a; echo one > src/a", "agent/s0~:src/a"),
        ("echo WORK > new; git add new; rm new", "agent/s1~:new"),
        ("git update-index --split-index; echo WORK > new; git add new; rm new", "agent/s2~:new"),
        (": > .gitignore; mkdir target; echo WORK > target/x", "agent/s3:target/x"),
        ("mkdir notes; echo WORK > notes/plan", "agent/s4:notes/plan"),
        ("git update-index --assume-unchanged src/a; echo WORK > src/a", "agent/s5:src/a"),
        ("echo WORK > src/a; git commit -qam a; git tag light; git branch copy", "agent/s6:src/a"),
        ("rm -rf .git; echo WORK > src/a", "agent/s7:src/a"),
    ];
    in_places("user:runc", "", |host| {
        host.shell("echo notes | tee -a .gitignore > .git/info/exclude");
        for (number, (script, place)) in states.iter().enumerate() {
            run(&mut host.guest(&format!("--task s{number}"), script)).succeeds();
            assert_eq!(host.shell(&format!("git show {place}")), "WORK\n", "{script}");
            assert!(!host.has_kept_clone(&format!("s{number}")), "{script}");
        }
        assert_eq!(host.shell("git diff main agent/s0"), "");

        host.shell("printf '/build\\n/src/out\\n*.o\\n' > .gitignore");
        host.define("workspace src");
        let script = "mkdir build out; touch build/rules out/x x.o; git status --short";
        assert_eq!(host.task(script).succeeds().stdout, "?? build/\n");
        assert_eq!(host.shell("git diff --name-only main agent/t"), "src/build/rules\n");
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn ignored_files_are_named_and_small_ones_stay_with_the_task() {
    on_any_runtime("", |host| {
        host.shell("printf '*.local\\n*.iso\\n/target\\n' > .gitignore; git commit -qam ignore");
        let script = "echo plan > src/plan.local; truncate -s 5M big.iso; mkdir -p target/deps
            touch target/deps/{1..1001}; echo note > target/note; echo hidden > .git/todo.md";
        let said = host.task(script).succeeds().stderr;
        for phrase in
            ["ignored: src/plan.local, .git/todo.md\n", "ignored: target/\n", ": big.iso\n"]
        {
            assert!(said.contains(phrase), "{said}");
        }
        let saved = host.shell("cd ../state/v1/tasks/t/ignored; find . -type f | sort | xargs cat");
        assert_eq!(saved, "hidden\nplan\nnote\n");
        let again = "cat src/plan.local && mkdir target && touch target/new own && echo own > .git/info/exclude";
        assert_eq!(run(&mut host.guest("--resume", again)).succeeds().stdout, "plan\n");
        assert_eq!(host.shell("cat ../state/v1/tasks/t/ignored/target/note"), "note\n");
        run(&mut host.guest("--resume", "test -e own")).succeeds();
        assert_eq!(host.shell("git branch --list 'agent/*'"), "");
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn a_kept_clone_is_harmless_to_look_at_and_whole_on_resume() {
    on_any_runtime("", |host| {
        let ran = host.path("ran").display().to_string();
        let script = format!(
            "git init -q /tmp/s; git -C /tmp/s commit -qm start --allow-empty
            git -c protocol.file.allow=always submodule -q add /tmp/s lib; git -C lib commit -qm inner --allow-empty
            git worktree add -q target/w -b w; git remote add up https://git.example/up
            for it in . lib; do git -C $it config core.fsmonitor 'touch {ran}'; done
            git init -q --bare target/b; git -C target/b config core.fsmonitor 'touch {ran}'; git -C target/b config core.bare false
            mkdir trap; echo gitdir: ../target/b > trap/.git"
        );
        host.task(&script).succeeds();
        let look = "cd ../state/v1/tasks/t/work; for it in . lib trap; do git -C $it status >&2; done; git -C lib log -1 --format=%s";
        assert_eq!(host.shell(look), "inner\n");
        assert!(!host.path("ran").exists());
        let again =
            "git -C lib log -1 --format=%s; git -C target/w branch --show-current; git remote";
        assert_eq!(run(&mut host.guest("--resume", again)).succeeds().stdout, "inner\nw\nup\n");
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn what_setup_made_stays_off_the_branch_until_the_agent_touches_it() {
    let body = "setup \"echo gen | tee gen other > src/b; rm -f ci/job; mkdir -p target .git/hooks; tee target/x .git/hooks/h\"";
    everywhere(body, |host| {
        let said = host.task("echo mine >> other; echo mine > src/a").succeeds().stderr;
        assert!(
            said.contains("did not: ci/job, gen, src/b\n") && !said.contains("ignored"),
            "{said}"
        );
        assert_eq!(host.shell("git diff --name-only main agent/t"), "other\nsrc/a\n");
    });
    in_places("user:runc", body, |host| {
        run(&mut host.guest("--task idle", "true")).succeeds();
        assert_eq!(host.shell("git branch --list 'agent/*'"), "");
        // The kept clone's work is older than the second `setup`, and still the agent's.
        host.task("echo mine > mine; rm src/a; echo >> envc.kdl").fails(125, &["envc.kdl"]);
        run(&mut host.guest("--resume --task t", "git checkout -q envc.kdl")).succeeds();
        assert_eq!(host.shell("git diff --name-status main agent/t"), "A\tmine\nD\tsrc/a\n");
        // What the agent made of a product outlasts the next `setup`: kept, handed off or ignored.
        let edit = "echo mine | tee -a gen src/b > target/x; echo >> envc.kdl";
        run(&mut host.guest("--task again", edit)).fails(125, &["envc.kdl"]);
        for _ in 0..2 {
            let look = "git checkout -q envc.kdl; cat gen src/b target/x";
            let seen = run(&mut host.guest("--resume --task again", look)).succeeds().stdout;
            assert_eq!(seen, "gen\nmine\ngen\nmine\nmine\n");
        }
        run(&mut host.guest("--task moved", "mv secret kept; git add gen")).succeeds();
        assert_eq!(host.shell("git diff --name-only main agent/moved"), "gen\nkept/key\n");
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn an_exposed_secret_reaches_no_branch() {
    let body = "credential k { from env=API_KEY; expose env=KEY; expose file=\"/workspace/.env\"; ttl \"1h\"; scope tests }";
    in_places("user:runc", body, |host| {
        for (script, place) in [
            (
                "echo K=$KEY > conf",
                "an uncommitted edit has the value of an exposed credential in `conf`",
            ),
            ("echo $KEY > c; git add c; git commit -qm c; git rm -q c; git commit -qm d", "in `c`"),
            ("git commit -q --allow-empty -m \"use $KEY\"", "in its message"),
            ("touch $KEY", "in a file's name"),
            ("echo user:$KEY | base64 > auth", "in `auth`"),
        ] {
            let ran = run(&mut host.guest("", script)).fails(125, &[place]);
            assert!(!ran.stderr.contains(SECRET), "{}", ran.stderr);
        }
        host.shell(&format!("! grep -q {SECRET} ../state/v1/tasks/*/task.json"));

        let mut killed = host.start("cp .env copy; echo copied; sleep 60");
        killed.kill().and_then(|()| killed.wait()).unwrap();
        let mut listings = (0..500).map(|_| host.envc("ls").succeeds());
        let salvaged = listings.find(|ran| ran.stderr.contains("Salvaged")).unwrap();
        assert!(salvaged.stderr.contains("credential in `copy`"), "{}", salvaged.stderr);
        assert_eq!(host.shell("git branch --list 'agent/*'"), "");

        let script = "test -s .env && touch fine && git add -A && git commit -qm all";
        let said = run(&mut host.guest("--task fine", script)).succeeds().stderr;
        assert_eq!(host.shell("git diff --name-only main agent/fine"), "fine\n", "{said}");

        run(&mut host.guest("--task old", "mkdir target; echo $KEY > target/key")).succeeds();
        let mut rotated = host.guest("--resume --task old", "cp target/key key");
        run(rotated.env("API_KEY", "another-dummy-value")).fails(125, &["in `key`"]);

        host.shell(&format!("echo {SECRET} >> src/a"));
        run(&mut host.guest("--dirty", "true")).fails(125, &["--dirty would include `src/a`"]);
        host.shell(&format!("echo {SECRET} > token"));
        run(&mut host.guest("--dirty", "true")).fails(125, &["--dirty would include `token`"]);
    });
}
