//! Tags, Git LFS, submodules, and sparse and partial clones.

use super::*;

/// `lfs FILE TEXT` stores the text as git-lfs would, and `content BLOB` reads it through a pointer.
const LFS: &str = r#"place() { echo .git/lfs/objects/${1:0:2}/${1:2:2}/$1; }
    lfs() {
        sum=$(echo $2 | sha256sum | cut -c-64); mkdir -p $(dirname $(place $sum)); echo $2 > $(place $sum)
        printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %s\n' $sum $((${#2} + 1)) > $1
    }
    content() { cat $(place $(git cat-file blob $1 | sed -n 's/^oid sha256://p')); }"#;

fn with_large_files(body: &str) -> Machine {
    let machine = Machine::new(body);
    machine.output(&format!(
        "{LFS}; echo '*.bin filter=lfs -text' > .gitattributes; lfs src/old.bin OLD; lfs secret/x.bin HIDDEN
        lfs src/far.bin FAR; mv $(place $sum) ~/far; git add -A; git commit -qm large"
    ));
    machine
}

#[test]
fn the_tags_of_the_history_come_along_and_are_not_work() {
    let mut machine = Machine::new("");
    machine.output(
        "git tag -am release v1; git commit -qm next --allow-empty; git tag light
        git switch -qc other; git commit -qm aside --allow-empty; git tag -am aside v2; git switch -q main",
    );
    let look = "git tag; git describe --abbrev=0; git cat-file --batch-all-objects --batch | grep -ac aside || true; touch new";
    let finished = machine.task("t", look);
    assert_eq!(finished.stdout, "light\nv1\nv1\n0\n");
    assert!(!finished.is_kept());
    machine.task("moved", "git tag -fam mine v1").is_kept_for(&["`refs/tags/v1` has a message"]);
    machine.body = "workspace { hide secret }".into();
    assert_eq!(machine.task("hidden", "git tag").stdout, "");
}

#[test]
fn large_files_have_their_content_and_go_back_as_pointers() {
    for (body, folder) in
        [("", "src"), ("workspace { hide secret }", "src"), ("workspace src", ".")]
    {
        let machine = with_large_files(body);
        let task = |name: &str, script: &str| {
            let finished = machine.task(name, &format!("top=$PWD; cd {folder}; {script}"));
            assert!(!finished.is_kept(), "{body}: {script}");
            finished
        };
        let look = "cat old.bin; head -c 8 far.bin; touch *.bin; git status --short
            echo x > old.bin; git checkout -q old.bin; cat old.bin; grep -rl HIDDEN $top | wc -l";
        let (finished, copies) = (task("look", look), if body.is_empty() { 2 } else { 0 });
        assert_eq!(finished.stdout, format!("OLD\nversion OLD\n{copies}\n"));
        assert!(matches!(&finished.outcome().pointers[..], [it] if it.ends_with("far.bin")));
        assert_eq!(machine.output(BRANCHES), "");

        let script = "echo ONE > new.bin; git add new.bin; git commit -qm filtered
            git config --remove-section filter.lfs; echo TWO > new.bin; git add new.bin; git commit -qm raw
            echo THREE > new.bin; echo EDIT > old.bin";
        task("t", script);
        let read =
            "for it in '~2:src/new' '~:src/new' :src/new :src/old; do content agent/t$it.bin; done";
        assert_eq!(machine.output(&format!("{LFS}; {read}")), "ONE\nTWO\nTHREE\nEDIT\n");

        machine.output(&format!("{LFS}; lfs /dev/null FAR"));
        assert_eq!(
            task("fetched", "cat far.bin old.bin; ! grep -rq THREE $top").stdout,
            "FAR\nOLD\n"
        );
    }
}

#[test]
fn large_files_are_checked_before_they_are_stored() {
    let mut machine = with_large_files("");
    let damage = "echo GOOD > a.bin; git add a.bin; git commit -qm a; rm a.bin; echo EVIL > $(grep -rl GOOD .git/lfs)";
    machine.refuses("damaged", damage, &["content of `a.bin` is damaged"]);
    machine.refuses("huge", "truncate -s 9G a.bin", &["limit of 8 GiB"]);
    let file = machine.path("key");
    fs::write(&file, "not-a-real-key-0f3a9c").unwrap();
    machine.body =
        format!("credential k {{ from file={file:?}; expose env=KEY; ttl \"1h\"; scope tests }}");
    machine.refuses("secret", "echo $KEY > a.bin", &["credential in `a.bin`"]);
    assert_eq!(machine.output("grep -rl 'EVIL\\|not-a-real' .git/lfs || true"), "");
}

#[test]
fn nested_submodules_are_initialised_from_a_linked_worktree() {
    for body in ["", "hide secret"] {
        let mut machine = Machine::new(&format!("workspace {{ submodules #true; {body} }}"));
        machine.output(
            "git config --global protocol.file.allow always
            for it in inner lib; do git init -q ~/$it; echo $it > ~/$it/file; git -C ~/$it add .; git -C ~/$it commit -qm first; done
            git -C ~/lib submodule -q add ~/inner inner; git -C ~/lib commit -qm inner
            git submodule -q add ~/lib vendor/lib; git commit -qm lib
            git worktree add -q ~/second; git -C ~/second submodule -q update --init --recursive",
        );
        machine.repository = "second";
        let look = "git submodule status --recursive | cut -c1; git status --short; cat vendor/lib/inner/file
            touch vendor/lib/inner/file; echo new > src/a; git commit -qam new";
        for name in ["new", "spare"] {
            let finished = machine.task(name, look);
            assert_eq!(finished.stdout, " \n \ninner\n");
            assert!(!finished.is_kept());
            assert_eq!(
                machine.output(&format!("git diff --name-only HEAD agent/{name}")),
                "src/a\n"
            );
        }
    }
}

#[test]
fn a_sparse_checkout_of_a_complete_repository_gives_all_of_it() {
    let mut machine = Machine::new("");
    machine.output("git tag v1; git commit -qm next --allow-empty; git sparse-checkout set src");
    let script = "git log --format=%s; git tag; git status --short; cat ci/job; echo new > ci/job";
    assert_eq!(machine.task("t", script).stdout, "next\nfirst\nv1\ntest\n");
    assert_eq!(machine.output("git diff --name-status main agent/t"), "M\tci/job\n");
    machine.body = "workspace { hide secret }".into();
    assert_eq!(machine.task("hidden", "ls").stdout, "ci\nenvc.kdl\nsrc\n");
}

#[test]
fn a_sparse_partial_clone_gives_what_it_has_and_the_branch_keeps_the_rest() {
    for filter in ["--filter=blob:none", "--filter=tree:0"] {
        let mut machine = Machine::new("");
        machine.output(&format!(
            "git config uploadpack.allowFilter true; git clone -q {filter} --sparse file://$PWD ~/part
            cd ~/part; git sparse-checkout set src; rm -rf ~/shop"
        ));
        machine.repository = "part";
        let script = "ls; git status --short; echo new | tee src/a > added";
        assert_eq!(machine.task("t", script).stdout, "envc.kdl\nsrc\n");
        let changes = "git diff --no-renames --name-status main agent/t";
        assert_eq!(machine.output(changes), "A\tadded\nM\tsrc/a\n");
        machine.refuses("over", "echo x > ci", &["`ci/job`, which is outside your sparse"]);
    }
}

#[test]
fn the_user_is_told_when_only_a_partial_clone_keeps_the_history_out() {
    let mut machine = Machine::new("");
    machine.output(
        "echo new > src/a; git commit -qam next; git config uploadpack.allowFilter true
        git clone -q --filter=blob:none file://$PWD ~/part",
    );
    for (name, repository, body, commits, is_told) in [
        ("whole", "shop", "", "2\n", false),
        ("new", "part", "", "1\n", true),
        ("spare", "part", "", "1\n", true),
        ("hidden", "part", "workspace { hide secret }", "1\n", false),
    ] {
        (machine.repository, machine.body) = (repository, body.into());
        let finished = machine.task(name, "git rev-list --count HEAD");
        assert_eq!((&*finished.stdout, finished.outcome().lacks_history), (commits, is_told));
    }
}

#[test]
fn a_clone_has_an_empty_folder_for_hooks() {
    let machine = Machine::new("");
    for name in ["new", "spare"] {
        let finished = machine.task(name, "ls -A .git/hooks; cp src/a .git/hooks/pre-commit");
        assert!(finished.stdout.is_empty() && !finished.is_kept());
    }
}
