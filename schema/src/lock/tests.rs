use super::*;

fn sample() -> Lock {
    let package = LockedPackage {
        name: "g++".into(),
        version: "4:14.2.0-1".into(),
        archive: "main".into(),
        path: "pool//odd \"name\"\\\n\u{202e}.deb".into(),
        size: 1344,
        sha256: "ab".repeat(32),
    };
    let date = "2026-11-21T09:15:44Z".parse().unwrap();
    let entry = LockedEnvironment {
        name: "agent".into(),
        file: "my env.envc.kdl".into(),
        platform: "linux/amd64".into(),
        inputs: "sha256:00".into(),
        archives: vec![LockedArchive { name: "main".into(), date }],
        base: Some(LockedBase {
            reference: "registry.example/base:1".into(),
            date,
            suite: Some("trixie".into()),
            size: 7,
            sha256: "cd".repeat(32),
        }),
        sources: [(
            "npm".into(),
            LockedSource { date: None, inputs: "0".into(), packages: vec![package.clone()] },
        )]
        .into(),
        packages: vec![package],
        recordings: Vec::new(),
        line: 4,
    };
    Lock { environments: vec![entry], ..Lock::default() }
}

#[test]
fn what_is_written_is_kdl_and_reads_back() {
    let text = sample().to_string();
    assert_eq!(text.parse::<kdl::KdlDocument>().unwrap().nodes().len(), 2);
    assert_eq!(Lock::parse(&text), Ok(sample()));
    let saved_on_windows = format!("\u{feff}{}", text.replace('\n', " // note\r\n"));
    assert_eq!(Lock::parse(&saved_on_windows), Ok(sample()));
}

#[test]
fn damage_is_named_with_its_line() {
    let text = sample().to_string();
    for (from, to, line, message) in [
        ("}\n", "", 9, "ends too early"),
        ("    deb", "<<<<<<< HEAD\n    deb", 7, "merge conflict"),
        ("size=1344", "size=big", 7, "`size` is not a number"),
        ("size=1344", "size=1 url=\"x\"", 7, "`url`"),
        ("abab\"", "ab\"", 7, "64 hexadecimal"),
        ("archive=\"main\"", "archive=\"other\"", 7, "no archive `other`"),
        ("    deb", "//", 10, "should have 2 packages, not 1"),
        ("    source", "//", 9, "`npm` does not belong"),
        ("format 2", "format 3", 2, "has format 3"),
    ] {
        let error = Lock::parse(&text.replace(from, to)).unwrap_err();
        assert!(error.message.contains(message), "{error:?}");
        assert_eq!((error.line, error.is_damage()), (line, to != "format 3"), "{error:?}");
    }
}

#[test]
fn recorded_lines_read_back_and_stay_apart_from_a_tools() {
    let mut lock = sample();
    let entry = &mut lock.environments[0];
    let commit = LockedPackage { sha256: String::new(), ..entry.packages[0].clone() };
    let answer =
        |address: &str, reply| LockedAnswer { address: address.into(), accept: None, reply };
    let file = Reply::File { page: Some("text/html".into()), size: 1, sha256: "ef".repeat(32) };
    entry.recordings = vec![
        LockedRecording {
            packages: vec![commit, entry.packages[0].clone()],
            ..LockedRecording::new(
                Recorded::Dependencies(Registry::Npm, "a.json".into()),
                "1".into(),
            )
        },
        LockedRecording {
            answers: vec![
                LockedAnswer { accept: Some("*/*".into()), ..answer("{source:npm:0}/a", file) },
                answer("https://dl.example/b", Reply::Redirect("https://dl.example/c".into())),
                answer("https://dl.example/c", Reply::Missing),
            ],
            ..LockedRecording::new(Recorded::Step("get it".into()), "2".into())
        },
    ];
    let text = lock.to_string();
    assert_eq!(text.parse::<kdl::KdlDocument>().unwrap().nodes().len(), 2);
    assert_eq!(Lock::parse(&text), Ok(lock));
    for (from, to, message) in [
        ("    get \"https://dl.example/c", "//", "should have 7 packages, not 6"),
        ("get \"https://dl.example/c", "get \"https://dl.example/b", "locked twice"),
        ("    step", "//", "`get` does not belong"),
        ("status=404", "status=500", "`status` is not"),
    ] {
        let error = Lock::parse(&text.replace(from, to)).unwrap_err();
        assert!(error.message.contains(message), "{error:?}");
    }
}

#[test]
fn no_prefix_of_a_lock_reads_as_fewer_packages() {
    let text = sample().to_string();
    for (end, _) in text.char_indices() {
        if let Ok(lock) = Lock::parse(&text[..end]) {
            assert!(lock.environments.is_empty() || lock == sample());
        }
    }
}
