//! Cases are written as for rules: an environment's body, then other files.

use std::path::Path;

use envc_schema::Loader;
use envc_schema::model::parse_date;

use super::Direction::{Narrows, Neutral, Widens};
use super::*;
use crate::tests::{ROOT, check, files};

fn changes(old: &str, new: &str) -> Vec<(Direction, String)> {
    let (root, mut sources) = (Path::new(ROOT), Sources::new(ROOT));
    let files = [old, new].map(|case| (files(case), root.join(crate::Case::parse(case).path)));
    let repositories =
        files.each_ref().map(|(files, path)| (Repository::around(files, root), path));
    let [old, new] = repositories.each_ref().map(|(repository, path)| {
        let loader = Loader { repository, rules: &crate::rule_ids() };
        let definition = loader.definition(path, &mut sources).unwrap();
        let policy = root.join("envc.policy.kdl");
        let policy =
            repository.files.kind(&policy).map(|_| loader.policy(&policy, &mut sources).unwrap());
        Side { repository, definitions: vec![Compared { definition, lock: None }], policy }
    });
    let diff = diff(&old, &new, &[], &sources, parse_date("2030-06-15").unwrap());
    diff.changes.into_iter().map(|change| (change.direction, change.message)).collect()
}

fn has(changes: &[(Direction, String)], direction: Direction) -> bool {
    changes.iter().any(|(found, _)| *found == direction)
}

/// Going from `tight` to `loose` widens, and going back narrows and does not widen.
#[track_caller]
fn assert_looser(tight: &str, loose: &str) {
    let (forth, back) = (changes(tight, loose), changes(loose, tight));
    assert!(has(&forth, Widens), "{tight}\n→\n{loose}\n{forth:#?}");
    assert!(has(&back, Narrows) && !has(&back, Widens), "{loose}\n→\n{tight}\n{back:#?}");
}

/// Each is one setting, from its tightest form to its loosest.
const LADDERS: &[&[&str]] = &[
    &[
        "",
        r#"network { allow "a.corp.example" methods=GET path="/x/y/*" }"#,
        r#"network { allow "a.corp.example" methods="GET HEAD" path="/x/*" }"#,
        r#"network { allow "a.corp.example" }"#,
        r#"network { allow "*.corp.example"; deny "b.corp.example" }"#,
        r#"network { allow "*.corp.example" }"#,
        r#"network { allow "*" }"#,
        r#"network { allow "*" port="*" }"#,
    ],
    &[
        "",
        r#"network { allow "git.test" port=8443 git=fetch }"#,
        r#"network { allow "git.test" port=8443 git=push }"#,
        r#"network { allow "git.test" port=8443 git=push branches="fix/a" }"#,
        r#"network { allow "git.test" port=8443 git=push branches="fix/* docs" }"#,
        r#"network { allow "git.test" port=8443 git=push branches="*" }"#,
    ],
    &[r#"network { allow "a.example" }"#, r#"network { allow "a.example" tls=opaque }"#],
    &[
        "",
        "network { allow registry=npm }",
        r#"network { allow registry=npm; forward db host="127.0.0.1:5432" port=5432; publish 80 }"#,
    ],
    &[
        "",
        r#"mount "/srv/data/a" at="/data""#,
        r#"mount "/srv/data" at="/data""#,
        r#"mount "/srv/data" at="/data" writable=#true"#,
    ],
    &["", r#"mount "~/.aws" at="/h""#, r#"mount "~" at="/h""#],
    &["", r#"mount "/run/docker.sock" at="/r""#, r#"mount "/run" at="/r""#],
    &[
        r#"workspace { only src; hide "**/.env" }"#,
        r#"workspace { only src docs; hide "**/.env" }"#,
        r#"workspace { hide "**/.env" }"#,
        r#"workspace { hide "**/.env" "!test/.env" }"#,
        "workspace mode=bind { protect \".git\" }",
        "workspace mode=bind",
    ],
    &[
        "",
        "privileges { capability SYS_PTRACE }",
        "privileges { capability ALL }",
        "privileges { privileged }",
    ],
    &["", "user root"],
    &["", "audit reads=#false", "audit reads=#false commands=#false"],
    &[r#"resources memory="1GiB""#, r#"resources memory="2GiB""#, ""],
    &[r#"resources disk="1GiB""#, r#"resources disk="2GiB""#, ""],
    &["", r#"keep "~/.claude""#],
    &[
        "",
        r#"credential c { from env=KEY; scope read; inject "api.test" bearer=#true; ttl "1h" }"#,
        r#"credential c { from env=KEY; scope read; inject "api.test" bearer=#true; ttl "4h" }"#,
        r#"credential c { from env=KEY; scope read; expose env=KEY; ttl "4h" }"#,
        "credential c { from env=KEY; scope read; expose env=KEY }",
    ],
];

#[test]
fn each_step_of_each_setting_has_its_direction() {
    let steps = LADDERS.iter().flat_map(|ladder| ladder.windows(2));
    for pair in steps.filter(|pair| !pair[1].contains("mode=bind {")) {
        assert_looser(pair[0], pair[1]);
    }
}

#[test]
fn tightening_never_widens_and_never_fails_a_passing_check() {
    let mut state = 0x2545_f491_4f6c_dd1d_u64;
    let mut below = |limit: usize| {
        state =
            state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % limit
    };
    let text = |rungs: &[usize]| {
        String::from_iter(
            LADDERS.iter().zip(rungs).map(|(ladder, rung)| format!("{}\n", ladder[*rung])),
        )
    };
    let passes = |case: &str| check(case).iter().all(|finding| finding.severity < Severity::Error);
    let mut passing = 0;
    for _ in 0..150 {
        // Mostly low rungs, so that many of the definitions pass.
        let rung = |ladder: &&[&str]| if below(4) == 0 { below(ladder.len()) } else { 0 };
        let loose = Vec::from_iter(LADDERS.iter().map(rung));
        let tight: Vec<_> = loose.iter().map(|rung| below(rung + 1)).collect();
        let (loose, tight) = (text(&loose), text(&tight));
        let mut found = changes(&loose, &tight);
        // A registry could be at any host, so a `deny` may hold it back.
        found
            .retain(|(_, text)| !(text.contains("no longer denies") && tight.contains("registry")));
        assert!(!has(&found, Widens), "{loose}\n→\n{tight}\n{found:#?}");
        if passes(&loose) {
            passing += 1;
            assert!(passes(&tight), "{loose}\n→\n{tight}");
        }
    }
    assert!(passing > 30, "only {passing} of the definitions passed");
}

#[test]
fn order_layout_and_templates_are_no_change() {
    let old = r#"image { debian trixie; apt git curl }
        network { allow "a.example" methods="GET HEAD"; allow "b.example" }
        mount "~/data" at="/data""#;
    let new = "mount \"$HOME/data/\" at=\"/data\" // why\nuse shared\nimage { apt curl\napt git; debian trixie }\n}\n\
        template shared { network { allow \"B.example.\"; allow \"a.example\" methods=\"head GET\" }";
    assert_eq!(changes(old, new), []);
}

#[test]
fn a_narrower_grant_is_told_with_what_is_left() {
    let found =
        changes(r#"network { allow "*.corp.example" }"#, r#"network { allow "a.corp.example" }"#);
    let message = "`agent` can no longer connect to `*.corp.example`; it can still connect to `a.corp.example`";
    assert_eq!(found, [(Narrows, message.into())]);
}

#[test]
fn a_second_way_around_a_restriction_widens() {
    let guarded = "workspace mode=bind { hide secrets }\n";
    let with = |more: &str| format!("{guarded}{more}--- secrets/a");
    assert_looser(&with(""), &with("mount secrets at=\"/s\"\n"));
    let masked = "workspace mode=bind\nmount \".git\" at=\"/workspace/.git\"\n";
    assert_looser(masked, "workspace mode=bind");
    assert_looser(masked, &format!("{masked}mount \".git\" at=\"/git\" writable=#true"));
    assert_looser(r#"workspace { hide "!a/b" "a/*" }"#, r#"workspace { hide "a/*" "!a/b" }"#);
}

#[test]
fn a_setting_is_neutral_unless_a_rule_says_otherwise_and_its_value_is_never_shown() {
    let found = changes("env A=one", "env A=two");
    assert_eq!(found, [(Neutral, "`agent` changes the variable `A`".into())]);
    let found = changes("", r#"env DOCKER_HOST="tcp://build.example:2375""#);
    assert_eq!(Vec::from_iter(found.iter().map(|(direction, _)| *direction)), [Widens]);
}

#[test]
fn another_key_for_a_repository_widens() {
    let with =
        |key| format!("image {{ repository \"https://apt.example\" suite=s key=k }}\n--- k\n{key}");
    assert!(has(&changes(&with("one\n"), &with("two\n")), Widens));
    assert_eq!(changes(&with("one\n"), &with("one\r\n")), []);
}

#[test]
fn waivers_and_policy_count() {
    let waiver = |rest: &str| format!("user root\nwaive agent-is-root reason=R {rest}");
    assert_looser("user root", &waiver(r#"until="2031-01-01""#));
    assert_looser(&waiver(r#"until="2031-01-01""#), &waiver(r#"until="2032-01-01""#));
    assert_looser(&waiver("on=root"), &waiver(""));

    let policy = |body: &str| format!("\n--- policy {{ {body} }}");
    for (tight, loose) in [
        ("forbid runtime-socket", ""),
        ("level agent-is-root error", ""),
        ("", "level runtime-socket warning"),
        ("level runtime-socket warning", "level runtime-socket note"),
        (r#"limits waiver="30d""#, r#"limits waiver="90d""#),
        (r#"limits credential="1h""#, ""),
        (r#"images "registry.example/a/*""#, r#"images "registry.example/*""#),
        (r#"images "debian:*""#, ""),
        ("egress { }", r#"egress { allow "a.example" }"#),
        ("egress { }", ""),
        (r#"production "PROD_*""#, ""),
        ("", "waive mount-home reason=R"),
    ] {
        assert_looser(&policy(tight), &policy(loose));
    }
    assert!(has(&changes(&policy("forbid mount-home"), ""), Widens));
    for egress in [policy("egress { }"), policy(r#"egress { allow "a.example" }"#)] {
        let lifted = "the policy no longer limits where environments may connect";
        assert_eq!(changes(&egress, &policy("")), [(Widens, lifted.into())]);
        assert_eq!(changes(&policy(""), &egress).len(), 1);
    }
}

#[test]
fn the_other_formats_count() {
    let compose = |rest: &str| {
        format!(
            "compose: app:\n  image: app\n  {rest}\nnetworks: {{ inner: {{ internal: true }} }}"
        )
    };
    for (tight, loose) in [
        ("", "privileged: true"),
        ("", "volumes: [/var/run/docker.sock:/d]"),
        ("volumes: ['./src:/src:ro']", "volumes: ['./src:/src']"),
        ("volumes: ['.:/w', /w/secrets]", "volumes: ['.:/w']"),
        ("ports: ['127.0.0.1:80:80']", "ports: ['80:80']"),
        ("", "environment: [GITHUB_TOKEN]"),
        ("networks: [inner]", ""),
        ("network_mode: none", ""),
        ("cap_drop: [ALL]", "cap_drop: [NET_RAW]"),
        ("security_opt: ['no-new-privileges:true']", ""),
        ("user: '1000'", "user: root"),
        ("", "group_add: [docker]"),
        ("read_only: true", "read_only: false"),
        ("runtime: runsc", "runtime: runc"),
        ("mem_limit: 512m", "deploy: { resources: { limits: { memory: 1.5G } } }"),
        ("pids_limit: 100", "pids_limit: -1"),
        ("cpus: 0.5", ""),
        ("build: .", "build: { context: ., ssh: [default] }"),
    ] {
        assert_looser(&compose(tight), &compose(loose));
    }
    let long = compose("volumes: [{ type: bind, source: a, target: /a, read_only: true }]");
    assert_eq!(changes(&compose("volumes: ['./a:/a:ro']"), &long), []);

    let devcontainer = |rest: &str| format!("devcontainer: {rest}");
    let by_flag = devcontainer(r#""runArgs": ["--cap-add", "sys_admin"]"#);
    assert_eq!(changes(&devcontainer(r#""capAdd": ["SYS_ADMIN"]"#), &by_flag), []);
    assert_looser("dockerfile: FROM app\nUSER 1000", "dockerfile: FROM app\nUSER 0");
    for flag in ["--read-only", "--runtime=runsc", "--memory=2g", "--pids-limit=64"] {
        assert_looser(&devcontainer(&format!(r#""runArgs": ["{flag}"]"#)), &devcontainer(""));
    }
    for setting in [
        r#""runArgs": ["--cap-add=SYS_ADMIN"]"#,
        r#""initializeCommand": "make setup""#,
        r#""runArgs": ["--group-add", "docker"]"#,
        r#""customizations": { "codespaces": { "repositories": { "shop/*": { "permissions": "write-all" } } } }"#,
    ] {
        assert_looser(&devcontainer(""), &devcontainer(setting));
    }
}

#[test]
fn a_passed_variable_is_an_exposed_credential_with_no_limits() {
    let passed = r#"devcontainer: "remoteEnv": { "KEY": "${localEnv:KEY}" }"#;
    let about_key = |old: &str, new: &str| {
        let all = changes(old, new).into_iter();
        Vec::from_iter(all.filter(|(_, text)| text.contains("$KEY")).map(|(way, _)| way))
    };
    let credential = |rest| format!("credential c {{ from env=KEY; scope read; {rest} }}");
    let exposed = credential("expose env=KEY");
    assert_eq!([about_key(passed, &exposed), about_key(&exposed, passed)], [[], []]);
    let brief = credential(r#"expose env=KEY; ttl "1h""#);
    assert_eq!([about_key(passed, &brief), about_key(&brief, passed)], [[Narrows], [Widens]]);
    assert_eq!(about_key(&passed.replace(":KEY", ":OTHER"), &exposed), [Widens]);
}

#[test]
fn a_network_that_leaves_the_project_widens() {
    let compose = |settings: &str| {
        format!(
            "compose: app: {{ image: app, networks: [n] }}\nnetworks: {{ n: {{ {settings} }} }}"
        )
    };
    assert_looser(&compose(""), &compose("external: true"));
    assert_looser(&compose("driver: bridge"), &compose("driver: macvlan"));
}

#[test]
fn a_second_finding_like_an_old_one_widens() {
    let one = "dockerfile: FROM app\nRUN curl https://a.example | sh";
    let two = format!("{one}\nRUN curl https://b.example | sh");
    let found = changes(one, &two);
    assert!(has(&found, Widens) && found.len() == 1, "{found:#?}");
    assert!(!has(&changes(&two, one), Widens));
    assert!(!has(&changes(one, &format!("{one} && make")), Widens));
}

#[test]
fn the_order_of_steps_and_the_files_that_a_build_reads_are_changes() {
    let case = |steps: [&str; 2], script: &str| {
        let steps = steps.map(|name| format!("step {name} {{ input in.sh; run x }}")).join("; ");
        format!("image {{ debian trixie; {steps} }}\n--- in.sh\n{script}")
    };
    let from_first = |new: String| changes(&case(["a", "b"], "one"), &new);
    let swapped = (Neutral, "`agent` now runs the step `b` before `a`".into());
    assert_eq!(from_first(case(["b", "a"], "one")), [swapped]);
    let edited = from_first(case(["a", "b"], "two"));
    assert!(!edited.is_empty() && edited.iter().all(|(_, text)| text.contains("`in.sh`")));
}

#[test]
fn a_shared_branch_for_the_hand_off_widens_a_push() {
    let with =
        |branch| format!("network {{ allow \"git.test\" git=push }}\nhandoff branch=\"{branch}\"");
    assert_looser(&with("a/{task}"), &with("staging"));
    assert!(!has(&changes(&with("a/{task}"), &with("b/{task}")), Widens));
}

#[test]
fn a_limit_that_is_not_written_is_the_default() {
    let removed = "`agent` can now use disk space up to the default for the machine";
    assert!(changes(r#"resources disk="1GiB""#, "").contains(&(Widens, removed.into())));
    for beyond in [r#"memory="1TiB""#, r#"disk="9TiB""#, "processes=100000"] {
        assert!(has(&changes("", &format!("resources {beyond}")), Widens), "{beyond}");
    }
}

#[test]
fn an_edit_of_a_seccomp_profile_widens() {
    for setting in [
        "service: security_opt: ['seccomp:./Calls.json']",
        r#"devcontainer: "runArgs": ["--security-opt", "seccomp=${localWorkspaceFolder}/Calls.json"]"#,
    ] {
        let with =
            |action| format!("{setting}\n--- Calls.json\n{{ \"defaultAction\": \"{action}\" }}");
        let (strict, lax) = (with("SCMP_ACT_ERRNO"), with("SCMP_ACT_ALLOW"));
        assert!(has(&changes(&strict, &lax), Widens), "{setting}");
        assert_eq!(changes(&strict, &strict), []);
    }
}

#[test]
fn an_exception_to_a_new_restriction_widens_nothing() {
    assert_looser(r#"workspace { hide "**/.env" "!test/.env" }"#, "");
}

#[test]
fn a_firewall_script_that_no_longer_closes_widens() {
    let members = r#""capAdd": ["NET_ADMIN"], "remoteUser": "dev", "postStartCommand": "sh fw.sh""#;
    let with = |script: &str| format!("devcontainer: {members}\n--- fw.sh\n{script}");
    let closed = with("iptables -P OUTPUT DROP");
    for open in ["true", "iptables -P OUTPUT DROP\niptables -P OUTPUT ACCEPT"].map(with) {
        assert!(has(&changes(&closed, &open), Widens), "{open}");
        assert_eq!(changes(&open, &open), []);
    }
}
