//! The shipped templates of the agents that come from npm. The real programs run, but their
//! API's port is denied, and another port of its name leads to a stand-in on loopback.

use super::*;

const KEYS: [(&str, &str); 2] =
    [("ANTHROPIC_API_KEY", "not-a-real-key-51c7"), ("OPENAI_API_KEY", "not-a-real-key-9be2")];
const HOSTS: [&str; 2] = ["api.anthropic.com", "api.openai.com"];

#[test]
fn each_template_is_clean() {
    let project = Project::with_mirror(&[], "tool");
    for name in ["claude-code", "codex", "aider"] {
        project.define(&format!("use \"envc:{name}\"\nimage {{ debian trixie }}"));
        project.envc("check --deny warnings").succeeds();
    }
}

/// Answers with a stream of events, and keeps each request's body.
fn stream(site: &Site, path: &str, events: Value) -> Arc<Mutex<String>> {
    let event = |it: &Value| format!("event: {}\ndata: {it}\n\n", it["type"].as_str().unwrap());
    let stream: String = events.as_array().unwrap().iter().map(event).collect();
    let bodies = Arc::new(Mutex::new(String::new()));
    let kept = bodies.clone();
    site.answer(path, move |seen| {
        kept.lock().unwrap().push_str(&String::from_utf8_lossy(&seen.body));
        answer(200, "Content-Type: text/event-stream", &*stream)
    });
    bodies
}

fn messages(text: &str) -> Value {
    let usage = json!({ "input_tokens": 1, "output_tokens": 1 });
    let message = json!({
        "id": "m", "type": "message", "role": "assistant", "model": "m", "content": [],
        "usage": usage,
    });
    let block = json!({ "type": "text", "text": "" });
    let delta = json!({ "type": "text_delta", "text": text });
    json!([
        { "type": "message_start", "message": message },
        { "type": "content_block_start", "index": 0, "content_block": block },
        { "type": "content_block_delta", "index": 0, "delta": delta },
        { "type": "content_block_stop", "index": 0 },
        { "type": "message_delta", "delta": { "stop_reason": "end_turn" }, "usage": usage },
        { "type": "message_stop" },
    ])
}

fn responses(text: &str) -> Value {
    let content = json!([{ "type": "output_text", "text": text }]);
    let item = json!({ "id": "m", "type": "message", "role": "assistant", "content": content });
    json!([
        { "type": "response.created", "response": { "id": "r" } },
        { "type": "response.output_item.done", "item": item },
        { "type": "response.completed", "response": { "id": "r" } },
    ])
}

#[test]
#[ignore = "needs root, runc and the package sources"]
fn the_api_gets_the_key_and_the_agent_never_has_it() {
    let authority = Authority::generate();
    let sites = HOSTS.map(|host| Site::https(&authority, &[host]));
    let asked = [
        stream(&sites[0], "/v1/messages", messages("first-answer")),
        stream(&sites[1], "/v1/responses", responses("second-answer")),
    ];
    let ports = sites.each_ref().map(|site| site.port);
    let rules = HOSTS.iter().zip(ports).map(|(host, port)| {
        format!("deny {host:?} port=443\nallow {host:?} port={port} address=\"127.0.0.1\"\n")
    });
    let mut project = Project::online();
    project.define(&format!(
        "use \"envc:claude-code\" \"envc:codex\"\nimage {{ debian trixie }}\ncommand \"bash\"\n\
         network {{\n{}}}",
        String::from_iter(rules)
    ));
    project.build("");
    project.trust(&authority);
    project.variables.extend(KEYS.map(|(name, key)| (name, key.into())));
    project.commit();

    let [first, second] = ports;
    // The agents get a pipe of their own, since they leave their output non-blocking.
    let script = format!(
        "{{ claude --version; codex --version
        ANTHROPIC_BASE_URL=https://api.anthropic.com:{first} timeout 60 claude -p some-question
        timeout 60 codex exec some-question \
            -c model_providers.envc.base_url=https://api.openai.com:{second}/v1; }} | cat
        env; grep -rsaho 'not-a-real-key-....' ~ /etc /run /tmp /workspace || true"
    );
    let ran = project.task(&script).succeeds();
    let lines: Vec<_> = ran.stdout.lines().take(4).collect();
    assert_eq!(lines[2..], ["first-answer", "second-answer"], "{lines:?}");
    for (line, tool) in lines.iter().zip(["@anthropic-ai/claude-code", "@openai/codex"]) {
        let is_locked = |word| project.lock().contains(&format!("npm {tool:?} version={word:?}"));
        assert!(line.split(' ').any(is_locked), "{line}");
    }

    let headers =
        [("x-api-key", KEYS[0].1.into()), ("authorization", format!("Bearer {}", KEYS[1].1))];
    for ((site, bodies), (header, value)) in sites.iter().zip(asked).zip(headers) {
        assert!(bodies.lock().unwrap().contains("some-question"));
        assert!(site.requests().iter().all(|seen| seen.header(header).as_ref() == Some(&value)));
    }
    let log = project.envc("log --format json").succeeds().stdout;
    for (name, key) in KEYS {
        assert!(ran.stdout.contains(&format!("\n{name}=")));
        assert!([&ran.stdout, &ran.stderr, &log].iter().all(|text| !text.contains(key)));
    }
    // Neither tries telemetry, updates or any other host.
    let denied = log.lines().filter(|line| line.contains("\"denied\""));
    let others = denied.filter(|line| !HOSTS.iter().any(|it| line.contains(it)));
    assert_eq!(Vec::from_iter(others), [""; 0]);
}
