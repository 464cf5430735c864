use envc_schema::model::Severity;

use crate::Finding;
use crate::tests::check;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Closed,
    Doubted,
    Open,
}
use Verdict::*;

/// `DENY` stands for a default deny of both protocols.
fn findings(script: &str) -> Vec<Finding> {
    let members = r#""capAdd": ["NET_ADMIN"], "postStartCommand": "sh firewall.sh",
"remoteUser": "dev", "waitFor": "postStartCommand", "build": { "dockerfile": "Dockerfile" }"#;
    let script = script.replace("DENY", "iptables -P OUTPUT DROP\nip6tables -P OUTPUT DROP");
    let files = format!("--- .devcontainer/Dockerfile\nFROM scratch\n--- firewall.sh\n{script}");
    let found = check(&format!("devcontainer: {members}\n{files}"));
    found.iter().flat_map(Finding::with_related).cloned().collect()
}

#[track_caller]
fn assert_verdicts(cases: &[(&str, Verdict)]) {
    for (script, expected) in cases {
        let found = findings(script);
        let severity =
            |rule: &str| found.iter().find(|it| it.rule.id == rule).map(|it| it.severity);
        let verdict = match (severity("egress-open"), severity("analysis-incomplete")) {
            (Some(Severity::Error), _) => Open,
            (None, None) => Closed,
            _ => Doubted,
        };
        assert_eq!(verdict, *expected, "{script}");
    }
}

#[test]
fn a_firewall_that_is_switched_off_is_open() {
    let nft = "nft add chain inet f o '{ type filter hook output priority 0; policy drop; }'";
    assert_verdicts(&[
        ("ufw default deny outgoing\nufw --force enable", Closed),
        ("ufw default deny outgoing", Open),
        ("ufw default deny outgoing\nufw enable\nufw disable", Open),
        (&format!("nft flush ruleset\n{nft}\nnft delete table inet other"), Closed),
        (&format!("{nft}\nnft flush ruleset"), Open),
        (&format!("{nft}\nnft delete table inet f"), Open),
        ("iptables -A OUTPUT -j REJECT\niptables -F", Open),
        ("iptables -A OUTPUT -j REJECT\niptables -D OUTPUT -j REJECT", Open),
        ("iptables -A OUTPUT -j REJECT\niptables -F INPUT\niptables -t nat -F", Closed),
        ("DENY\niptables -F", Closed),
        ("DENY\niptables-restore <<EOF\n*filter\n:OUTPUT ACCEPT [0:0]\nCOMMIT\nEOF", Open),
        ("DENY\niptables-restore <<EOF\n*nat\n:OUTPUT ACCEPT [0:0]\nCOMMIT\nEOF", Closed),
        ("iptables-restore <<EOF\n*filter\n:OUTPUT DROP [0:0]\nCOMMIT\nEOF", Closed),
        ("DENY\niptables-restore < /etc/rules.v4", Doubted),
    ]);
}

#[test]
fn a_rule_is_resolved_or_doubted() {
    assert_verdicts(&[
        ("IPT=iptables\nDENY\n$IPT -A OUTPUT -j ACCEPT", Open),
        ("IPT='sudo iptables'\n${IPT} -P OUTPUT DROP", Closed),
        ("DENY\nN=0.0.0.0/0\niptables -A OUTPUT -d $N -j ACCEPT", Open),
        ("DENY\nN=203.0.113.7\niptables -A OUTPUT -d $N -j ACCEPT", Closed),
        ("DENY\nN=203.0.113.7\nfor N in 0/0; do iptables -A OUTPUT -d $N -j ACCEPT; done", Doubted),
        ("DENY\nallow() { iptables -A OUTPUT -d $1 -j ACCEPT; }\nallow 0.0.0.0/0", Doubted),
        ("IPT=iptables\nIPT=true\n$IPT -P OUTPUT DROP", Doubted),
        ("DENY\n$RUN iptables -A OUTPUT -j ACCEPT", Doubted),
        ("DENY\nfor t in iptables ip6tables; do $t -A OUTPUT -j ACCEPT; done", Doubted),
        ("DENY\nretry() { \"$@\"; }\nretry iptables -A OUTPUT -j ACCEPT", Doubted),
        ("DENY\necho 443 | xargs -I{} iptables -A OUTPUT -p tcp --dport {} -j ACCEPT", Doubted),
        ("DENY\niptables $RULE", Doubted),
        ("DENY\nnft -f /etc/rules", Doubted),
        ("echo \"$DNS\" | xargs -L 1 iptables -t nat\nDENY", Closed),
        ("command -v iptables\napt-get install iptables -y\nDENY", Closed),
    ]);
}

#[test]
fn a_trap_can_open_the_firewall_but_not_close_it() {
    assert_verdicts(&[
        ("DENY\nreset() { iptables -P OUTPUT ACCEPT; }\ntrap reset EXIT", Open),
        ("trap 'iptables -P OUTPUT ACCEPT' EXIT\nDENY", Open),
        ("trap 'iptables -P OUTPUT ACCEPT' EXIT\nDENY\ntrap - EXIT", Doubted),
        ("trap 'iptables -P OUTPUT ACCEPT' ERR\nDENY", Doubted),
        ("trap 'iptables -P OUTPUT DROP' EXIT", Doubted),
        ("trap 'rm /tmp/list' EXIT\nDENY", Closed),
    ]);
}

#[test]
fn the_reason_for_a_doubt_is_told() {
    let long = "echo hello there\n".repeat(4200) + "DENY";
    for (script, reason) in [
        ("DENY\n/opt/egress.sh", "`/opt/egress.sh` was not found"),
        (long.as_str(), "64 KiB"),
        ("DENY\nfi", "does not parse"),
        ("filterctl apply", "sets no rule"),
        ("DENY\n$RUN iptables -F", "cannot follow"),
        ("close() {\nDENY\n}", "may not run"),
    ] {
        assert!(findings(script).iter().any(|it| it.message.contains(reason)), "{reason}");
    }
}
