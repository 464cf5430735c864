//! What each node means, and the values that it refuses.

use super::*;
use crate::model::*;

#[test]
fn every_node_lowers() {
    let (definition, sources) = load(&checkout(FULL));
    let shop = definition.unwrap().environments.remove(0);
    let model = serde_json::to_value(&shop).unwrap();
    for (pointer, expected) in [
        ("/image/base/distribution/key/path", r#""keys/mirror.asc""#),
        ("/image/repositories/0/url", r#""https://apt.example""#),
        ("/image/repositories/0/components", r#"["main","extra"]"#),
        ("/image/apt/3/version", r#""8.14.1-2""#),
        ("/image/downloads/0/platform", r#""linux/amd64""#),
        ("/image/dependencies/1/lock-file/path", r#""tools/uv.lock""#),
        ("/image/steps/0/user", r#""builder""#),
        ("/image/max-age", "2592000"),
        ("/user/uid", "1234"),
        ("/services/0/ready", r#""queue-ping""#),
        ("/workspace/at", r#""/src""#),
        ("/network/allow/2/host/methods", r#"["GET","HEAD"]"#),
        ("/network/forward/0/host-port", "9200"),
        ("/credentials/0/inject/0/header", r#""bearer""#),
        ("/audit/reads", "false"),
        ("/resources/cpus", "1.5"),
        ("/resources/memory", "2147483648"),
        ("/resources/disk", "1073741824"),
        ("/privileges/0/capability", r#""SYS_PTRACE""#),
        ("/waivers/0/until", r#""2030-01-31""#),
    ] {
        assert_eq!(model.pointer(pointer).unwrap().to_string(), expected, "{pointer}");
    }
    let conda = shop.written.iter().find(|node| node.value == "image.conda").unwrap();
    assert_eq!(sources.text(conda.span), "conda \"nodejs=22\"");
    assert!(sources.text(shop.extent).ends_with("\"2030-01-31\"\n}"));
}

#[test]
fn silence_grants_nothing() {
    for body in ["", "network { }"] {
        let agent = environment(wrap(body));
        assert_eq!(agent.user.value, User { name: "agent".into(), uid: 1000 });
        assert_eq!(agent.workspace.mode.value, WorkspaceMode::Clone);
        assert!(!agent.network.permits(&Host::parse("a.example").unwrap(), Port::Number(443)));
    }
}

#[test]
fn deny_wins_however_the_name_is_spelled() {
    let body = r#"network { allow "*.corp.example" "git.example"; deny "vault.corp.example" }"#;
    let network = environment(wrap(body)).network;
    let permits = |host, port| network.permits(&Host::parse(host).unwrap(), Port::Number(port));
    assert!(permits("Wiki.corp.example.", 443) && permits("git.example", 443));
    assert!(!permits("Vault.corp.example.", 443));
    assert!(!permits("evilcorp.example", 443) && !permits("corp.example", 443));
    assert!(!permits("git.example", 22));
}

#[test]
fn hosts_have_one_spelling() {
    let spelled = |host| Host::parse(host).unwrap().to_string();
    assert_eq!(spelled("BÜcher.example."), "xn--bcher-kva.example");
    assert_eq!(spelled("[::ffff:10.0.0.1]"), "10.0.0.1");
    assert_eq!(spelled("10.1.2.3/8"), "10.0.0.0/8");
    let names = ["a\u{1}.example", "a..example", "a.*.example", "*.", ""];
    for host in names.into_iter().chain(["2130706433", "0x7f.1", "010.0.0.1"]) {
        assert!(Host::parse(host).is_err(), "{host}");
    }
}

#[test]
fn host_paths_stay_symbolic() {
    let base = HostPath::new(Anchor::Repository).join("dev");
    for (written, expected) in [
        ("${HOME}//a/./b/../", "~/a"),
        ("$PWD/x", "x"),
        ("../..", ".."),
        ("/../etc", "/etc"),
        ("~sam/.ssh", "/home/sam/.ssh"),
        (r"c:\Users\sam", "C:/Users/sam"),
        ("$DATA/x", "$DATA/x"),
    ] {
        assert_eq!(HostPath::parse(written, &base).to_string(), expected);
    }
}

#[test]
fn a_command_line_gets_a_shell() {
    let command = environment(wrap("command \"a -b\"")).command.unwrap();
    assert_eq!(command.value, ["/bin/sh", "-c", "a -b"]);
}

#[test]
fn bad_values_are_refused() {
    for (body, expected) in [
        ("apt git", "is not allowed here"),
        ("image { apt \"git curl\" }", "not a valid package"),
        ("image { debian sid }", "unknown debian release"),
        ("image { debian trixie; ubuntu noble }", "the base is set twice"),
        ("image { repository \"https://u:p@a.example\" suite=s key=k }", "not a valid URL"),
        ("image { repository \"https://a.example\" suite=\"./\" components=main key=k }", "flat"),
        ("image { step s }", "has no `run`"),
        ("user root uid=5", "must have uid 0"),
        ("user dev uid=0", "must have uid 0"),
        ("env \"A B\"=x", "variable name"),
        ("env A=\"\\u{0}\"", "NUL"),
        ("mount \"/a\"", "needs `at=`"),
        ("mount \"/a\" at=\"/workspace/\"", "already at"),
        ("mount \"/a\" at=\"/b/../c\"", "not a valid value for `at`"),
        ("mount \"/a\" at=\"/b\" { x }", "takes no block"),
        ("workspace { hide \"./secrets\" }", "not a valid pattern"),
        ("workspace { hide \"[a\" }", "not a valid pattern"),
        ("network { allow \"https://a.example\" }", "not a valid host"),
        ("network { allow a port=70000 }", "out of range"),
        ("network { allow a registry=npm }", "cannot be combined"),
        ("credential c { from env=A file=b; expose env=A }", "exactly one"),
        ("credential c { from env=A }", "no `inject` or `expose`"),
        ("waive egress-host-or-lan", "needs `reason=`"),
        ("waive egress-host-or-lan reason=\" \"", "value for `reason`"),
        ("waive egress-host-or-lan reason=x until=\"2027-02-30\"", "value for `until`"),
        ("waive nonsense reason=x", "unknown rule"),
    ] {
        assert_refused(&wrap(body), expected);
    }
    assert_refused("envc 1\nenvironment \"../x\"", "name is not valid");
}

#[test]
fn branches_are_plain_patterns_of_a_push() {
    let allow = |rest: &str| wrap(&format!("network {{ allow \"git.example\" {rest} }}"));
    let written = r#"git=push branches="fix/* docs""#;
    let line = environment(allow(written)).network.allow[0].to_string();
    assert_eq!(line, format!(r#"allow "git.example" {written}"#));
    for (rest, expected) in [
        ("branches=main", "applies only to `git=push`"),
        ("git=fetch branches=main", "applies only to `git=push`"),
        (r#"git=push branches="""#, "not a valid"),
        (r#"git=push branches="a,b""#, "not a valid"),
        (r#"git=push branches="refs/tags/*""#, "not a valid"),
        (r#"git=push branches="* !main""#, "not a valid"),
        (r#"git=push branches="a/{task}""#, "not a valid"),
    ] {
        assert_refused(&allow(rest), expected);
    }
}

#[test]
fn opaque_tls_excludes_whatever_needs_the_requests() {
    let line = r#"allow "api.example" port=8443 address="10.0.0.1" tls=opaque"#;
    let written = environment(wrap(&format!("network {{ {line} }}"))).network.allow[0].to_string();
    assert!(written == line && crate::model::Allow::is_opaque_line(&written));
    for (rest, expected) in [
        ("tls=open", "unknown TLS mode"),
        ("tls=opaque methods=GET", "cannot be combined with `methods=`"),
        (r#"tls=opaque path="/a""#, "cannot be combined with `path=`"),
        ("tls=opaque git=fetch", "cannot be combined with `git=`"),
    ] {
        assert_refused(&wrap(&format!("network {{ allow \"api.example\" {rest} }}")), expected);
    }
    let with_key = |rules: &str, phase: &str| {
        let inject = r#"inject "api.example" bearer=#true"#;
        wrap(&format!("{rules}\ncredential key {{ from env=KEY; {inject}; during {phase} }}"))
    };
    let in_task = r#"network { allow "api.example" tls=opaque }"#;
    let in_step = r#"image { step s { run "true"; allow "api.example" tls=opaque } }"#;
    assert_refused(&with_key(in_task, "run"), "with an `inject` for `api.example`");
    assert_refused(&with_key(in_step, "build"), "with an `inject` for `api.example`");
    environment(with_key(in_step, "run"));
    environment(with_key(r#"network { allow "*.example" tls=opaque }"#, "run"));
}
