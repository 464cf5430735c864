//! `envc allow`, from beside a task whose definition allows nothing.

use super::*;

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn a_host_that_the_user_allows_is_reached_at_once_and_after_a_resume() {
    everywhere(r#"    network { deny "no.example" }"#, |host| {
        let site = Site::https(&host.authority, &["docs.example"]);
        let place = format!("docs.example:{}", site.port);
        let mut task = host.start(&format!(
            "ask() {{ curl -fsS --noproxy '*' http://envc.internal/ask -d host={place} -d reason=manual -d wait=$1; }}
            curl -s --noproxy '*' https://{place}/early; curl -s https://other.example/
            ask 0; ask 100 > /dev/null && curl -fsS -o /dev/null --noproxy '*' https://{place}/live"
        ));
        host.envc("allow t").prints(&[&format!("envc allow t {place}\n"), "\"manual\""]);
        let allow = format!("allow t {place} --address 127.0.0.1");
        for (words, why) in [
            ("allow docs.example", "the task comes first"),
            ("allow t no.example", "`deny`"),
            ("allow t '*'", "egress-open"),
            (allow.as_str(), "--approve"),
        ] {
            let said = host.output(&format!("! $ENVC {words} 2>&1"));
            assert!(said.contains(why), "{said}");
        }
        assert_eq!(site.connections(), 0);
        host.envc(&format!("{allow} --yes")).succeeds();
        assert_eq!(task.wait().unwrap().code(), Some(0));

        let mut expected = vec!["/live"];
        // The host restores the lines, so one runtime shows it.
        if host.runtime == "runc" {
            host.task_with("--task t --resume", &format!("curl -fsS https://{place}/resumed"))
                .succeeds();
            expected.push("/resumed");
        }
        assert_eq!(Vec::from_iter(site.requests().into_iter().map(|seen| seen.path)), expected);
        let logged = ["denied no.example".into(), "denied *".into(), format!("allowed {place}")];
        assert_eq!(host.logged("t", "allow"), logged);
        let patch = host.envc("suggest t").succeeds().stdout;
        assert!(patch.contains("// allow \"other.example\""), "{patch}");
        let listed = host.envc("ls --format json").succeeds().stdout;
        let listed: serde_json::Value = serde_json::from_str(&listed).unwrap();
        assert_eq!(listed[0]["refused_hosts"], serde_json::json!(["other.example"]));
        let (allowed, refused) = patch.split_once("// Refused").unwrap();
        assert!(allowed.contains("docs.example") && !allowed.contains("other.example"), "{patch}");
        assert!(refused.contains("other.example") && !refused.contains("docs.example"), "{patch}");
    });
}
