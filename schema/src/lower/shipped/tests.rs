use crate::agents::AGENTS;
use crate::model::{CredentialSource, Environment, Header};
use crate::{Loader, MemoryFiles, Repository, Sources};

fn load(body: &str) -> Result<Environment, String> {
    let (path, mut files) = (std::path::Path::new("/a/envc.kdl"), MemoryFiles::default());
    let own = "template own { env A=\"1\" }";
    files.write(
        path,
        format!("envc 1\n{own}\nenvironment a {{\n{body}\nimage {{ debian trixie }}\n}}"),
    );
    let loader =
        Loader { repository: &Repository { files: &files, root: "/a".into() }, rules: &[] };
    match loader.definition(path, &mut Sources::default()) {
        Ok(mut definition) => Ok(definition.environments.remove(0)),
        Err(mut problems) => Err(problems.remove(0).message),
    }
}

fn allowed(environment: &Environment) -> Vec<String> {
    environment.network.allow.iter().map(|allow| allow.to_string()).collect()
}

#[test]
fn another_server_takes_the_place_of_the_provider() {
    for agent in AGENTS {
        let line = agent.use_line(false);
        let usual = load(&line).unwrap();
        assert_eq!(usual.credentials[0].from.value, CredentialSource::Env(agent.key.into()));
        assert_eq!(usual.command.as_ref().unwrap().value, [agent.name]);

        let keyed = load(&format!("{line} key=WORK")).unwrap();
        assert_eq!(keyed.credentials[0].from.value, CredentialSource::Env("WORK".into()));
        assert_eq!(allowed(&keyed), allowed(&usual));

        let moved = load(&format!(r#"{line} api="https://llm.example:8443/x/" key=CORP"#)).unwrap();
        assert_eq!(allowed(&moved), [r#"allow "llm.example" port=8443"#]);
        let [credential] = &moved.credentials[..] else { panic!("{}", agent.name) };
        assert_eq!(credential.from.value, CredentialSource::Env("CORP".into()));
        let hosts = Vec::from_iter(credential.inject.iter().map(|it| it.host.to_string()));
        assert_eq!(hosts, ["llm.example"]);
        let all = serde_json::to_string(&moved).unwrap();
        assert!(all.contains("https://llm.example:8443/x"), "{}", agent.name);
        assert_eq!(all.matches("https://").count(), 1, "{}", agent.name);
    }
}

#[test]
fn a_bearer_key_and_a_version_are_given_as_the_program_takes_them() {
    let line = r#"use "envc:claude-code" api="https://llm.example/api/v1" key=K bearer=#true"#;
    let environment = load(line).unwrap();
    let injection = &environment.credentials[0].inject[0];
    assert_eq!(injection.header, Header::Bearer);
    assert_eq!(injection.placeholder.as_deref(), Some("ANTHROPIC_AUTH_TOKEN"));
    assert!(serde_json::to_string(&environment).unwrap().contains("\"https://llm.example/api\""));
}

#[test]
fn a_login_takes_the_place_of_the_key() {
    for agent in AGENTS {
        let loaded = load(&format!("{}\n{}", agent.use_line(true), agent.use_line(false)));
        let Some(login) = &agent.login else {
            assert!(loaded.unwrap_err().contains("has no login"));
            continue;
        };
        let environment = loaded.unwrap();
        assert!(environment.credentials.is_empty());
        assert_eq!(environment.logins[0].name, agent.name);
        assert!(login.setting.is_none_or(|[old, _]| agent.text.matches(old).count() == 1));
    }
}

#[test]
fn properties_that_would_be_ignored_or_misread_are_refused() {
    for (line, message) in [
        (r#"use own key=K"#, "only to one built-in"),
        (r#"use "envc:codex" "envc:aider" key=K"#, "only to one built-in"),
        (r#"use "envc:codex"; use "envc:codex" key=K"#, "in use already"),
        (r#"use "envc:codex" api="https://a.example""#, "both `api=` and `key=`"),
        (r#"use "envc:codex" key=K bearer=#true"#, "both `api=` and `key=`"),
        (r#"use "envc:codex" key=K login=#true"#, "cannot be combined"),
        (r#"use "envc:codex" key=K api="http://a.example""#, "not a valid"),
        (r#"use "envc:codex" key=K api="https://u:p@a.example""#, "not a valid"),
        (r#"use "envc:codex" key=K api="https://a.example/$(x)""#, "not a valid"),
        (r#"use "envc:codex" key=K api="https://a.example" bearer=#false"#, "one header"),
    ] {
        let found = load(line).unwrap_err();
        assert!(found.contains(message), "{line}: {found}");
    }
}
