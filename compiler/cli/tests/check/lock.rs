//! An edit of the lock cannot silence a rule unseen.

use super::*;

const DEBIAN: &str = r#"debian trixie; max-age "14d""#;
const FROM: &str = r#"from "registry.example/b"; max-age "14d""#;
const OLD: &str = "2020-01-31";

fn today() -> String {
    jiff::Timestamp::now().strftime("%F").to_string()
}

fn archive(name: &str, day: &str) -> String {
    format!("archive \"{name}\" date=\"{day}T00:00:00Z\"\n")
}

fn base(day: &str) -> String {
    let hash = "0".repeat(64);
    format!("base \"registry.example/b\" date=\"{day}T00:00:00Z\" size=1 sha256=\"{hash}\"\n")
}

fn entry(platform: &str, lines: &str) -> String {
    let head = format!("environment \"agent\" file=\"envc.kdl\" platform=\"linux/{platform}\"");
    format!("{head} inputs=\"0\" packages=0 {{\n{lines}}}\n")
}

fn locked(image: &str, entries: &str) -> Project {
    let text = format!("envc 1\nenvironment agent {{ image {{ {image} }} }}");
    Project::with_files(&[("envc.kdl", &text), ("envc.lock", &format!("format 1\n{entries}"))])
}

#[test]
fn only_a_sound_date_of_the_right_line_passes_a_limit_on_age() {
    let (old, today) = (archive("main", OLD), today());
    let fresh = archive("main", &today);
    let amd64 = |lines: String| entry("amd64", &lines);
    let code = |image, entries: &str| locked(image, entries).json(&["--deny", "warnings"]).code;
    assert_eq!([code(DEBIAN, &amd64(fresh.clone())), code(FROM, &amd64(base(&today)))], [0, 0]);
    for (image, entries) in [
        (DEBIAN, amd64(archive("main", "2999-01-31"))),
        (DEBIAN, amd64(old.clone() + &archive("security", "2999-01-31"))),
        (DEBIAN, amd64(archive("main", "2020-13-31"))),
        (DEBIAN, amd64(old.clone() + &archive("invented", &today))),
        (DEBIAN, amd64(old.clone() + &fresh)),
        (DEBIAN, amd64(base(&today) + &old)),
        (DEBIAN, amd64(fresh.clone()) + &amd64(fresh.clone())),
        (DEBIAN, amd64(String::new())),
        (FROM, amd64(base("2999-01-31"))),
        (FROM, amd64(base(OLD) + &fresh)),
        (FROM, entry("invented", &base(&today))),
    ] {
        assert_eq!(code(image, &entries), 1, "{entries}");
    }
}

#[test]
fn diff_shows_each_date_that_moves() {
    let today = today();
    let amd64 = |lines: String| entry("amd64", &lines);
    let old = amd64(archive("main", OLD));
    let both = old.clone() + &entry("arm64", &archive("main", OLD));
    let fresh = amd64(archive("main", &today));
    let with_security = amd64(archive("main", OLD) + &archive("security", &today));
    for (image, before, after, direction, words) in [
        (DEBIAN, &old, fresh.clone(), "widens", "although no package changes"),
        ("debian trixie", &old, fresh, "neutral", "archive `main` from 2020-01-31"),
        ("debian trixie", &old, amd64(archive("main", "2999-01-31")), "widens", "in the future"),
        (DEBIAN, &old, with_security, "widens", "dates the archive `security`"),
        (DEBIAN, &both, old.clone(), "widens", "no longer locked on linux/arm64"),
        (FROM, &amd64(base(OLD)), amd64(base(&today)), "widens", "though the image is the same"),
        (FROM, &amd64(base(OLD)), amd64(String::new()), "widens", "no longer pins"),
    ] {
        let project = locked(image, before);
        project.commit();
        project.write("envc.lock", format!("format 1\n{after}"));
        let changes = project.changes(&[]);
        assert!(changes[0].starts_with(direction) && changes[0].contains(words), "{changes:#?}");
    }
}
