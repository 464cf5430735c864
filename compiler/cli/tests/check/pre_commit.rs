//! The hooks that use an installed envc, under the real pre-commit.

use super::*;

const COMPOSE: &str = "services:\n  dev:\n    image: debian:trixie\n";
const COMPOSE_SOCKET: &str = "    volumes:\n      - /var/run/docker.sock:/var/run/docker.sock\n";

/// A git repository with no definition, beside one that holds the hooks.
struct Hooked(Project);

impl Hooked {
    fn new() -> Self {
        let mut project = Project::empty();
        let envc = Path::new(ENVC).parent().unwrap().display();
        project.set("PATH", format!("{envc}:{}", std::env::var("PATH").unwrap()));
        project.write("README", "A shop.\n");
        project.commit();
        let hooks = fs::read(in_workspace(".pre-commit-hooks.yaml")).unwrap();
        project.write("../hooks/.pre-commit-hooks.yaml", hooks);
        project.output("cd ../hooks; git init -q; git add -A; git commit -qm hooks");
        Self(project)
    }

    /// Stages `text` as `file`, and runs `hook` as a commit would.
    fn try_hook(&self, hook: &str, file: &str, text: &str) -> Ran {
        self.0.write(file, text);
        self.0.shell(&format!("git add --all; pre-commit try-repo ../hooks {hook}"))
    }

    #[track_caller]
    fn assert_passes(&self, file: &str, text: &str) {
        let run = self.try_hook("envc-system", file, text);
        assert!(run.code == 0 && run.stdout.contains("Passed"), "{}{}", run.stdout, run.stderr);
    }

    #[track_caller]
    fn assert_stops(&self, file: &str, text: &str) {
        let run = self.try_hook("envc-system", file, text);
        assert!(run.code == 1 && run.stdout.contains("[runtime-socket]"), "{}", run.stdout);
    }
}

#[test]
#[ignore = "needs pre-commit"]
fn a_socket_in_a_definition_or_an_import_of_any_name_is_stopped() {
    let hooked = Hooked::new();
    hooked.assert_passes("notes.yaml", "[");
    hooked.assert_stops("envc.kdl", &definition(SOCKET));
    hooked.0.write("shared.kdl", "envc 1\ntemplate tools");
    hooked.assert_passes("envc.kdl", &(definition("use tools") + "import \"shared.kdl\""));
    hooked.0.commit();
    hooked.assert_stops("shared.kdl", &format!("envc 1\ntemplate tools {{ {SOCKET} }}"));
}

#[test]
#[ignore = "needs pre-commit"]
fn a_socket_in_a_devcontainer_or_its_compose_file_is_stopped() {
    let (hooked, file) = (Hooked::new(), DEVCONTAINER);
    let mount = "source=/var/run/docker.sock,target=/var/run/docker.sock,type=bind";
    hooked.assert_stops(file, &format!(r#"{{"image": "debian:trixie", "mounts": ["{mount}"]}}"#));
    hooked.0.write(file, r#"{"dockerComposeFile": "services.yml", "service": "dev"}"#);
    hooked.0.write(".devcontainer/services.yml", COMPOSE);
    hooked.0.commit();
    hooked.assert_stops(".devcontainer/services.yml", &format!("{COMPOSE}{COMPOSE_SOCKET}"));
}

#[test]
#[ignore = "needs pre-commit"]
fn a_socket_in_a_compose_file_on_its_own_is_stopped() {
    Hooked::new().assert_stops("ci/docker-compose.dev.yml", &format!("{COMPOSE}{COMPOSE_SOCKET}"));
}

#[test]
#[ignore = "needs pre-commit"]
fn an_untidy_file_is_formatted_and_stops_the_commit_once() {
    let hooked = Hooked::new();
    hooked.0.write("notenvc.kdl", "{");
    assert_eq!(hooked.try_hook("envc-fmt-system", "envc.policy.kdl", "envc  1").code, 1);
    assert_eq!(hooked.0.bytes("envc.policy.kdl"), b"envc 1\n");
    assert_eq!(hooked.try_hook("envc-fmt-system", "envc.policy.kdl", "envc 1\n").code, 0);
}
