//! `envc lsp`, spoken to over its standard input and output.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Stdio};

use super::*;

struct Editor {
    project: Project,
    server: Child,
    output: BufReader<ChildStdout>,
    /// By file name.
    shown: BTreeMap<String, Vec<Value>>,
}

impl Editor {
    fn start(project: Project) -> Self {
        let mut command = project.command(&["lsp", "--stdio"]);
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(server.stdout.take().unwrap());
        let mut editor = Self { project, server, output, shown: BTreeMap::new() };
        let answer = editor.ask("initialize", json!({ "capabilities": {} }));
        assert_eq!(answer["result"]["capabilities"]["hoverProvider"], true);
        editor.send(json!({ "method": "initialized", "params": {} }));
        editor
    }

    fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        let (text, input) = (message.to_string(), self.server.stdin.as_mut().unwrap());
        write!(input, "Content-Length: {}\r\n\r\n{text}", text.len()).unwrap();
    }

    fn receive(&mut self) -> Value {
        let head =
            self.output.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let length =
            head.last().unwrap().strip_prefix("Content-Length: ").unwrap().parse().unwrap();
        let message: Value = serde_json::from_reader(self.output.by_ref().take(length)).unwrap();
        if let Some(uri) = message["params"]["uri"].as_str() {
            let all = message["params"]["diagnostics"].as_array().unwrap().clone();
            self.shown.insert(uri.rsplit('/').next().unwrap().into(), all);
        }
        message
    }

    fn ask(&mut self, method: &str, params: Value) -> Value {
        self.send(json!({ "id": 1, "method": method, "params": params }));
        std::iter::repeat_with(|| self.receive()).find(|message| message["id"] == 1).unwrap()
    }

    fn uri(&self, name: &str) -> String {
        url::Url::from_file_path(self.project.path(name)).unwrap().into()
    }

    fn tell(&mut self, event: &str, name: &str, text: &str) {
        let document = json!({ "uri": self.uri(name), "version": 1, "text": text });
        let params = json!({ "textDocument": document, "contentChanges": [{ "text": text }] });
        self.send(json!({ "method": format!("textDocument/{event}"), "params": params }));
    }

    fn at(&mut self, request: &str, name: &str, line: u32, character: u32) -> Value {
        let position = json!({ "line": line, "character": character });
        let params = json!({
            "textDocument": { "uri": self.uri(name) },
            "position": position,
            "range": { "start": position, "end": position },
        });
        self.ask(&format!("textDocument/{request}"), params)["result"].take()
    }

    /// Each as `file rule line`, once the server has caught up.
    fn findings(&mut self) -> Vec<String> {
        self.at("codeAction", "envc.kdl", 0, 0);
        let all = self.shown.iter().flat_map(|(name, all)| all.iter().map(move |one| (name, one)));
        all.map(|(name, one)| format!("{name} {} {}", one["code"], one["range"]["start"]["line"]))
            .map(|line| line.replace('"', ""))
            .collect()
    }

    fn leave(mut self) -> Option<i32> {
        self.send(json!({ "method": "exit" }));
        self.server.wait().unwrap().code()
    }
}

#[test]
fn unsaved_text_is_checked_unasked_and_a_fix_lands_in_its_place() {
    let mut editor = Editor::start(Project::new(""));
    editor.tell("didOpen", "envc.kdl", &definition(SOCKET));
    let published = editor.receive()["params"]["diagnostics"][0].take();
    assert_eq!((&published["code"], &published["severity"]), (&json!("runtime-socket"), &json!(1)));
    assert!(published["message"].as_str().unwrap().contains("\npath: agent → connects to"));

    let text = definition("description \"🦀\"; netwrok").replace('\n', "\r\n");
    editor.tell("didChange", "envc.kdl", &text);
    let range =
        json!({ "start": { "line": 3, "character": 22 }, "end": { "line": 3, "character": 29 } });
    let edits = json!({ editor.uri("envc.kdl"): [{ "range": range, "newText": "network" }] });
    assert_eq!(editor.at("codeAction", "envc.kdl", 3, 0)[0]["edit"]["changes"], edits);
    assert_eq!(editor.at("codeAction", "envc.kdl", 1, 0), json!([]));

    editor.tell("didChange", "envc.kdl", &text.replace("netwrok", "network"));
    assert_eq!(editor.findings(), [""; 0]);
    assert_eq!(editor.ask("shutdown", Value::Null)["result"], Value::Null);
    assert_eq!(editor.leave(), Some(0));
}

#[test]
fn imports_policies_and_other_formats_are_judged_as_check_does() {
    let project = Project::new("");
    project.write("envc.kdl", definition("use tools") + "import \"shared tools.kdl\"");
    project.write("shared tools.kdl", "envc 1\ntemplate tools");
    let mut editor = Editor::start(project);
    editor.tell("didOpen", "shared tools.kdl", &format!("envc 1\ntemplate tools {{\n{SOCKET}\n}}"));
    editor.tell("didOpen", "layout.kdl", "pane split=true");
    assert_eq!(editor.findings(), ["shared%20tools.kdl runtime-socket 2"]);

    editor.tell("didOpen", "envc.policy.kdl", "envc 1\npolicy { waive runtime-socket reason=a }");
    assert_eq!(editor.findings(), [""; 0]);
    editor.tell("didClose", "envc.policy.kdl", "");
    editor.tell("didClose", "shared tools.kdl", "");
    editor.tell("didOpen", "compose.yaml", "services:\n  a:\n    image: a\n    privileged: true\n");
    let findings = editor.findings();
    assert!(findings.contains(&"compose.yaml privileged-container 3".into()), "{findings:?}");
    assert!(findings.iter().all(|line| line.starts_with("compose.yaml")));
    assert_eq!(editor.leave(), Some(1));
}

#[test]
fn completion_and_hover_come_from_the_grammar_and_the_rules() {
    let mut editor = Editor::start(Project::new(""));
    let text = "envc 1\nenvironment a {\n waive egress-open\n network { allow registry=";
    editor.tell("didOpen", "envc.kdl", text);
    editor.tell("didOpen", "envc.policy.kdl", "envc 1\npolicy { fo");
    let mut labels = |name, line, character| {
        let items = editor.at("completion", name, line, character);
        Vec::from_iter(items.as_array().unwrap().iter().map(|item| item["label"].clone()))
    };
    assert_eq!(labels("envc.kdl", 3, 11), ["allow", "deny", "forward", "publish"]);
    assert_eq!(
        labels("envc.kdl", 3, 999),
        ["apt", "cargo", "conda", "gem", "go", "maven", "npm", "python"]
    );
    assert!(labels("envc.policy.kdl", 1, 11).contains(&json!("forbid")));

    for (line, character, phrase) in
        [(3, 13, "`git=fetch`"), (2, 9, "Severity: "), (1, 0, "may access")]
    {
        let hover = editor.at("hover", "envc.kdl", line, character);
        assert!(hover["contents"]["value"].as_str().unwrap().contains(phrase), "{hover}");
    }
    assert_eq!(editor.at("hover", "absent.kdl", 0, 0), Value::Null);
    assert_eq!(editor.ask("textDocument/hover", json!({}))["error"]["code"], -32602);
    assert_eq!(editor.ask("textDocument/rename", json!({}))["error"]["code"], -32601);
    editor.leave();
}

#[test]
fn what_is_not_the_protocol_is_a_clear_error() {
    let project = Project::new("");
    let input = fs::File::open(project.path("envc.kdl")).unwrap();
    let run = Ran::from(project.command(&["lsp"]).stdin(input).output().unwrap());
    assert!(run.code == 2 && run.stderr.contains("have your editor start"), "{}", run.stderr);
}
