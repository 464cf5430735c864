//! The notation of the rules' cases, which are both tests and the manual's examples.

/// A small repository, and the file in it that is checked.
///
/// The text starts with the body of a KDL environment, or with one of these:
///
/// - `devcontainer: ` and the members of a devcontainer.json
/// - `firewall: ` and a script that a devcontainer runs at each start, with `NET_ADMIN`
/// - `service: ` and the keys of one Compose service
/// - `compose: ` and the services of a Compose file, then perhaps its `networks` and `volumes`
/// - `neighbour: ` and the keys of a service beside the agent's, which is only on the internal
///   network `inner`
/// - `entrypoint: ` and a script that a service's image starts with, with `NET_ADMIN`
/// - `dockerfile: ` and a Dockerfile
/// - `claude: ` and the members of a `.claude/settings.json`
/// - `mcp: ` and the members of one server in a `.mcp.json`
/// - `workflow: ` and a GitHub workflow, or `gitlab: ` and a `.gitlab-ci.yml`
///
/// Each `--- PATH` line after that starts another file, and `--- PATH -> TARGET` makes a link.
/// `--- policy { … }` is the repository's policy, and `--- locked LINE` a lock with that one line.
pub struct Case<'a> {
    /// From the repository's root.
    pub path: &'static str,
    pub text: String,
    /// What the manual shows of `text`.
    pub shown: String,
    /// Each other file's heading and content.
    pub others: Vec<(&'a str, String)>,
}

const FIREWALL: &str = r#""capAdd": ["NET_ADMIN"],
"remoteUser": "dev",
"postStartCommand": "sh .devcontainer/firewall.sh",
"waitFor": "postStartCommand""#;
const INNER_AGENT: &str = "agent:\n  image: registry.example/dev\n  networks: [inner]\n";
const INNER_NETWORK: &str = "networks:\n  inner: { internal: true }";
const ENTRYPOINT: &str =
    "FROM scratch\nCOPY firewall.sh /usr/local/bin/\nENTRYPOINT [\"firewall.sh\"]";

impl<'a> Case<'a> {
    pub fn parse(case: &'a str) -> Self {
        let mut sections = case.split("\n--- ");
        let first = sections.next().unwrap_or_default();
        let mut others = Vec::from_iter(sections.map(other_file));
        let (path, text) = match first.split_once(": ") {
            Some(("devcontainer", members)) => {
                (".devcontainer/devcontainer.json", devcontainer(members))
            }
            Some(("firewall", script)) => {
                others.insert(0, (".devcontainer/firewall.sh", script.into()));
                (".devcontainer/devcontainer.json", devcontainer(FIREWALL))
            }
            Some(("service", keys)) => ("compose.yaml", compose(&service(keys))),
            Some(("compose", services)) => ("compose.yaml", compose(services)),
            Some(("neighbour", keys)) => {
                let services = format!("{INNER_AGENT}helper:\n{}{INNER_NETWORK}", indented(keys));
                ("compose.yaml", compose(&services))
            }
            Some(("entrypoint", script)) => {
                others.insert(0, ("Dockerfile", ENTRYPOINT.into()));
                others.insert(1, ("firewall.sh", script.into()));
                ("compose.yaml", compose(&service("build: .\ncap_add: [NET_ADMIN]\nuser: dev")))
            }
            Some(("dockerfile", lines)) => ("Dockerfile", format!("{lines}\n")),
            Some(("claude", members)) => {
                (".claude/settings.json", format!("{{\n{}}}\n", indented(members)))
            }
            Some(("mcp", members)) => {
                let server = indented(members);
                (".mcp.json", format!("{{ \"mcpServers\": {{ \"tools\": {{\n{server}}} }} }}\n"))
            }
            Some(("workflow", lines)) => (".github/workflows/agent.yml", format!("{lines}\n")),
            Some(("gitlab", lines)) => (".gitlab-ci.yml", format!("{lines}\n")),
            _ => {
                let text = format!("envc 1\nenvironment agent {{\n{first}\n}}\n");
                return Self { path: "envc.kdl", text, shown: format!("{first}\n"), others };
            }
        };
        Self { path, shown: text.clone(), text, others }
    }
}

fn other_file(section: &str) -> (&str, String) {
    let entry =
        r#"environment "agent" file="envc.kdl" platform="linux/amd64" inputs="0" packages=0"#;
    match section.split_once(' ') {
        Some(("policy", _)) => ("envc.policy.kdl", format!("envc 1\n{section}")),
        Some(("locked", line)) => ("envc.lock", format!("format 1\n{entry} {{\n{line}\n}}")),
        _ => section.split_once('\n').map_or((section, String::new()), |it| (it.0, it.1.into())),
    }
}

fn devcontainer(members: &str) -> String {
    let has_image =
        ["\"image\"", "\"build\"", "\"dockerComposeFile\""].iter().any(|key| members.contains(key));
    let image = if has_image { "" } else { "  \"image\": \"registry.example/dev\",\n" };
    format!("{{\n{image}{}}}\n", indented(members))
}

fn service(keys: &str) -> String {
    let has_image = keys.contains("image:") || keys.contains("build:");
    let image = if has_image { "" } else { "  image: registry.example/dev\n" };
    format!("agent:\n{image}{}", indented(keys))
}

fn compose(text: &str) -> String {
    let sections = ["\nnetworks:", "\nvolumes:", "\nsecrets:", "\ninclude:"];
    let end = sections.iter().filter_map(|key| text.find(key)).min();
    let (services, rest) = text.split_at(end.unwrap_or(text.len()));
    format!("services:\n{}{rest}", indented(services).trim_end()) + "\n"
}

fn indented(text: &str) -> String {
    text.lines().map(|line| format!("  {line}\n")).collect()
}
