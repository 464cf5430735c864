//! The shipped templates of the agents that come from npm. The real programs run, but their
//! API's port is denied, and another port of its name leads to a stand-in on loopback, or
//! else `api=` names the stand-in.

use envc_schema::agents::AGENTS;

use super::*;

const KEYS: [(&str, &str); 2] =
    [("ANTHROPIC_API_KEY", "not-a-real-key-51c7"), ("OPENAI_API_KEY", "not-a-real-key-9be2")];
const CORP_KEY: &str = "not-a-real-key-07d4";
const HOSTS: [&str; 2] = ["api.anthropic.com", "api.openai.com"];

#[test]
fn each_template_is_clean() {
    let project = Project::with_mirror(&[], "tool");
    for agent in AGENTS {
        let usual = agent.use_line(false);
        let moved = format!("{usual} api=\"https://llm.corp.example/v1\" key=CORP_KEY");
        let login = agent.how_to_sign_in().map(|_| agent.use_line(true));
        for line in [usual, moved].into_iter().chain(login) {
            project.define(&format!("{line}\nimage {{ debian trixie }}"));
            project.envc("check --deny warnings").succeeds();
        }
    }
}

/// Answers with a stream of events, and keeps each request's body.
fn stream(site: &Site, path: &str, events: Value) -> Arc<Mutex<String>> {
    let event = |it: &Value| match (it["type"].as_str(), it.as_str()) {
        (Some(name), _) => format!("event: {name}\ndata: {it}\n\n"),
        (None, Some(word)) => format!("data: {word}\n\n"),
        (None, None) => format!("data: {it}\n\n"),
    };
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

fn candidates(text: &str) -> Value {
    let content = json!({ "role": "model", "parts": [{ "text": text }] });
    json!([{ "candidates": [{ "content": content, "finishReason": "STOP" }] }])
}

fn completions(text: &str) -> Value {
    let delta = json!({ "role": "assistant", "content": text });
    let choices = json!([{ "index": 0, "delta": delta, "finish_reason": "stop" }]);
    let object = "chat.completion.chunk";
    json!([{ "id": "c", "object": object, "created": 1, "model": "m", "choices": choices }, "[DONE]"])
}

/// An agent that `api=` sends to a stand-in of its own.
struct Moved {
    name: &'static str,
    arguments: &'static str,
    path: &'static str,
    events: fn(&str) -> Value,
    header: &'static str,
}

const MOVED: [Moved; 4] = [
    Moved {
        name: "gemini",
        arguments: "-m gemini-2.5-flash -p",
        path: "/v1/v1beta/models/",
        events: candidates,
        header: "x-goog-api-key",
    },
    Moved {
        name: "opencode",
        arguments: "run",
        path: "/v1/messages",
        events: messages,
        header: "x-api-key",
    },
    Moved {
        name: "goose",
        arguments: "run -q -t",
        path: "/v1/messages",
        events: messages,
        header: "x-api-key",
    },
    Moved {
        name: "copilot",
        arguments: "-s --model gpt-4.1 -p",
        path: "/v1/chat/completions",
        events: completions,
        header: "authorization",
    },
];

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
    let (mut uses, mut others) = (String::new(), String::new());
    let moved = MOVED.map(|Moved { name, arguments, path, events, header }| {
        let host = format!("{name}.llm.example");
        let site = Site::https(&authority, &[&host]);
        let api = format!("https://{host}:{}/v1", site.port);
        uses += &format!("use \"envc:{name}\" api={api:?} key=CORP_KEY address=\"127.0.0.1\"\n");
        others += &format!("timeout 90 {name} {arguments} some-question < /dev/null | cat\n");
        let bodies = stream(&site, path, events(&format!("answer-for-{name}")));
        (name, header, site, bodies)
    });
    let mut project = Project::online();
    project.set("CORP_KEY", CORP_KEY);
    project.define(&format!(
        "use \"envc:claude-code\" \"envc:codex\"\n{uses}image {{ debian trixie }}\ncommand \"bash\"\n\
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
        {others}env; grep -rsaho 'not-a-real-key-....' ~ /etc /run /tmp /workspace || true"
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
    for (name, header, site, bodies) in moved {
        assert!(ran.stdout.contains(&format!("answer-for-{name}")), "{name}: {}", ran.stderr);
        assert!(bodies.lock().unwrap().contains("some-question"), "{name}");
        let keys = Vec::from_iter(site.requests().iter().map(|seen| seen.header(header)));
        assert!(keys.into_iter().all(|key| key.is_some_and(|it| it.ends_with(CORP_KEY))), "{name}");
    }
    let log = project.envc("log --format json").succeeds().stdout;
    assert!([&ran.stdout, &ran.stderr, &log].iter().all(|text| !text.contains(CORP_KEY)));
    for (name, key) in KEYS {
        assert!(ran.stdout.contains(&format!("\n{name}=")));
        assert!([&ran.stdout, &ran.stderr, &log].iter().all(|text| !text.contains(key)));
    }
    // None tries telemetry, updates or any other host. Its own API may log a dropped handshake.
    let denied = log.lines().filter(|line| line.contains("\"denied\""));
    let is_dropped = |line: &str| line.contains(".llm.example:") && line.contains("hung up");
    let others =
        denied.filter(|line| !is_dropped(line) && !HOSTS.iter().any(|it| line.contains(it)));
    assert_eq!(Vec::from_iter(others), [""; 0]);
}
