//! Task logs at a collector.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::channel;

use super::*;

#[test]
#[ignore = "needs root, runc and the Debian archive"]
fn a_log_waits_for_a_collector_that_is_down_and_only_envcs_own_setting_sends_it() {
    in_one_place("", |host| {
        let (site, is_up) = (envc_fixtures::Site::http(), Arc::new(AtomicBool::new(false)));
        let (seen_up, (note, taken)) = (is_up.clone(), channel());
        site.answer("/v1/logs", move |seen| match seen_up.load(Ordering::SeqCst) {
            true => {
                note.send(String::from_utf8_lossy(&seen.body).into_owned()).unwrap();
                answer(200, "", "{}")
            }
            false => answer(503, "", ""),
        });
        let with = |name: &str, script: &str| {
            host.shell(&format!("export {name}={}; {script}", site.url()))
        };
        with(
            "OTEL_EXPORTER_OTLP_ENDPOINT",
            "unset ENVC_OTLP_ENDPOINT; $RUN --task t -- true; $ENVC rm t",
        )
        .succeeds();
        assert_eq!(site.connections(), 0);

        let sending = |script: &str| with("ENVC_OTLP_ENDPOINT", script);
        sending("$RUN --task t -- ls marker-word || true").says(&["the collector lacks", "503"]);
        sending("$ENVC rm t").fails(3, &["--force"]);
        is_up.store(true, Ordering::SeqCst);
        sending("$ENVC rm t").succeeds();
        let sent = String::from_iter(taken.try_iter());
        for text in ["marker-word", "handoff agent/t", "envc.environment", "vcs.repository.name"] {
            assert!(sent.contains(text), "{text}: {sent}");
        }
    });
}
