//! `envc report`.

use super::*;

const HOSTILE: &str = "<img src=x onerror=alert(1)>\"'&amp;";
const BREAKOUT: &str = "</title></svg></script><script>document.body.remove()</script>";

/// A repository in each state, in `fleet`.
fn fleet() -> Project {
    let project = Project::empty();
    let waiver = format!("waive agent-is-root reason=\"{BREAKOUT}\" until=\"2031-01-10\"");
    let hostile = format!("{SOCKET}\nmount \"/srv/{BREAKOUT}\" at=\"/data\"\nuser root\n{waiver}");
    let token = format!("ghp_{}", "a1B2c3D4e".repeat(4));
    let allow = "network { allow \"docs.example\" methods=GET }";
    for (name, text) in [
        ("team/quiet", definition(allow)),
        ("leaky", definition(&format!("{allow}\nmount \"/srv/{token}\" at=\"/data\"\n{SOCKET}"))),
        ("broken", "envc 1\nenvironment {".into()),
        (HOSTILE, definition(&hostile)),
    ] {
        project.write(&format!("fleet/{name}/.git/HEAD"), "ref: refs/heads/main\n");
        project.write(&format!("fleet/{name}/envc.kdl"), text);
    }
    project.write("fleet/bare/README", "");
    project
}

#[test]
fn each_repository_has_its_own_verdict_and_reach_is_joined() {
    let project = fleet();
    let run = project.envc("report fleet fleet/leaky --format json --as-of 2031-01-01").succeeds();
    assert!(run.stderr.contains("Unreadable broken") && !run.stdout.contains("a1B2c3D4e"));
    let report = run.json();
    let all = report["repositories"].as_array().unwrap();
    assert_eq!(
        json!(Vec::from_iter(all.iter().map(|it| [&it["name"], &it["status"]]))),
        json!([
            ["broken", "unreadable"],
            [HOSTILE, "errors"],
            ["leaky", "errors"],
            ["bare", "empty"],
            ["team/quiet", "clean"]
        ])
    );
    let reach = |name: &str| {
        report["reach"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()
    };
    assert_eq!(reach("docs.example")["repositories"], json!(["leaky", "team/quiet"]));
    assert_eq!(reach("/var/run/docker.sock")["severity"], "error");
    let waiver = &all[1]["waivers"][0];
    assert_eq!((&waiver["days_left"], &waiver["ends_soon"]), (&json!(9), &json!(true)));

    let page = project.envc("report fleet --as-of 2031-01-01").succeeds().stdout;
    assert!(page.contains("9 days left") && !page.contains("<img"));
    assert_eq!(page.matches("<script").count(), 1);

    // Under a machine's policy that cannot be read, nothing is clean.
    project.write("../machine.kdl", "envc 1\npolicy {");
    let report = project.envc("report fleet/team --format json").json();
    assert_eq!(report["repositories"][0]["status"], "unreadable");
    project.envc("report fleet absent").fails(2, &["absent is not a folder"]);
}

#[test]
#[ignore = "needs Chromium"]
fn in_a_browser_names_stay_text_and_the_filter_works() {
    let project = fleet();
    project.envc("report fleet --as-of 2031-01-01 --out page.html").succeeds();
    // Chromium does not start as root with its sandbox.
    let browser = r#"test "$(id -u)" != 0 || root=--no-sandbox
        chromium --headless $root --disable-gpu --disable-quic --no-first-run --disable-sync \
        --disable-background-networking --disable-component-update --enable-logging=stderr \
        --user-data-dir="$PWD/profile" --dump-dom "file://$PWD/page.html?q=quiet""#;
    let Ran { stdout: dom, stderr, .. } = project.shell(browser).succeeds();
    assert!(!stderr.contains(":CONSOLE"), "{stderr}");
    assert!(dom.contains("<b>&lt;img src=x onerror=alert(1)&gt;\"'&amp;amp;</b>"), "{dom}");
    assert!(dom.contains("&lt;/svg&gt;&lt;/script&gt;") && !dom.contains("<img"));
    assert_eq!((dom.matches("<script").count(), dom.matches("<svg").count()), (1, 3));
    // The page's own script ran, so the policy has the right hash for it.
    assert!(dom.contains(r#"id="r3" hidden="">"#) && dom.contains(r#"id="r5">"#), "{dom}");
}

const FETCH: &str = r#"{"permissions":{"allow":["WebFetch(domain:docs.vendor.example)"]}}"#;

#[test]
fn repositories_are_counted_under_their_own_severity() {
    let project = Project::empty();
    project.write("../machine.kdl", "envc 1\npolicy { require timeout=\"1h\" reason=Brief }");
    project.write("fleet/guest/envc.kdl", definition(""));
    project.write("fleet/settings/.claude/settings.json", FETCH);
    for name in ["guest", "settings"] {
        project.write(&format!("fleet/{name}/.git/HEAD"), "ref: refs/heads/main\n");
    }
    let report = project.envc("report fleet --format json").succeeds().json();
    let rule =
        report["rules"].as_array().unwrap().iter().find(|it| it["rule"] == "policy-violation");
    assert_eq!(
        rule.unwrap()["by_severity"],
        json!([
            { "severity": "error", "repositories": ["guest"] },
            { "severity": "note", "repositories": ["settings"] }
        ])
    );
    let reaches =
        |name: &str| report["reach"].as_array().unwrap().iter().any(|it| it["name"] == name);
    assert!(reaches("docs.vendor.example") && reaches("the repository") && !reaches("."));
    let shown = project.envc("check fleet/guest").stdout;
    assert!(shown.contains("reason: Brief") && !shown.contains("fix: Brief"), "{shown}");
}

#[test]
fn show_takes_the_only_file_or_names_them_all() {
    let project = Project::empty();
    project.envc("show").fails(2, &["there is no definition in"]);
    project.write(".claude/settings.json", FETCH);
    assert!(project.envc("show").succeeds().stdout.contains("docs.vendor.example"));
    project.write(".mcp.json", "{}");
    project.envc("show").fails(2, &["settings.json", ".mcp.json"]);
}
