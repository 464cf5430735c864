//! Transfers that outlive a token, a pause or a broken request.

use super::{prepared, project};
use crate::*;

fn challenge(registry: &Mock) -> String {
    format!("WWW-Authenticate: Bearer realm=\"http://{}/token\"", registry.host)
}

#[test]
fn a_large_layer_goes_on_from_where_the_registry_is() {
    let noise = (0..160_000_u32).flat_map(|at| *Digest::of(at.to_le_bytes()).bytes());
    let package = Deb::new("big", "1").file("opt/noise", Vec::from_iter(noise));
    let project = prepared(Project::with_mirror(&[package], "big"));
    let (calm, strict, broken) = (Mock::start(), Mock::start(), Mock::start());
    let digest = project.push(&calm.image());

    // Each token is good for one request, so every kind of request meets a 401.
    let (challenge, mut unused, mut issued) = (challenge(&strict), Vec::new(), 0);
    strict.behave(move |seen, plain| {
        if seen.path.starts_with("/token") {
            issued += 1;
            unused.push(format!("Bearer t{issued}"));
            return answer(200, "", format!(r#"{{"token":"t{issued}","expires_in":300}}"#));
        }
        let shown = seen.header("authorization").unwrap_or_default();
        let Some(at) = unused.iter().position(|token| *token == shown) else {
            return answer(401, &challenge, "");
        };
        unused.remove(at);
        plain()
    });
    assert_eq!(project.push(&strict.image()), digest);
    let uploads =
        |mock: &Mock| mock.contents().keys().filter(|it| it.starts_with("upload")).count();
    assert_eq!(uploads(&strict), uploads(&calm));

    // The first full chunk is kept, and its answer is lost.
    let mut is_lost = false;
    broken.behave(move |seen, plain| match plain() {
        _ if seen.body.len() == 4 << 20 && !std::mem::replace(&mut is_lost, true) => {
            answer(502, "", "")
        }
        kept if seen.method == "GET" && seen.path.contains("/uploads/") => {
            answer(204, &format!("Range: 0-{}", kept.body.len() - 1), "")
        }
        sound => sound,
    });
    assert_eq!(project.push(&broken.image()), digest);
    assert_eq!(broken.count("PATCH", ""), calm.count("PATCH", ""));

    project.empty_the_store();
    assert_eq!(project.pull(&strict.image()), digest);
}

#[test]
fn a_pause_is_shown_and_a_token_that_ran_out_meanwhile_is_not_sent() {
    let (project, registry) = (project(), Mock::start());
    let (challenge, mut issued, mut expired) = (challenge(&registry), 0, None);
    registry.behave(move |seen, plain| {
        if seen.path.starts_with("/token") {
            issued += 1;
            return answer(200, "", format!(r#"{{"token":"{issued}","expires_in":1}}"#));
        }
        let Some(shown) = seen.header("authorization") else { return answer(401, &challenge, "") };
        if seen.method == "PUT" && seen.path.contains("/manifests/") && expired.is_none() {
            expired = Some(shown);
            return answer(429, "Retry-After: 1", "");
        }
        if expired == Some(shown) { answer(400, "", "") } else { plain() }
    });
    let said = project.envc(&format!("push {}", registry.image())).succeeds().stderr;
    assert!(said.contains(&format!("1 s for {}, because", registry.host)), "{said}");
}
