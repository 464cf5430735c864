//! Turns an environment's grants and promises into statements that the two sides can compare.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use envc_schema::grants::*;
use envc_schema::model::*;
use envc_schema::{Repository, Sources, Span, Spanned};

use super::masks::{Mask, Masking, Real};
use super::settings::{self, content};
use super::statement::{Meaning, Statement, Surroundings};
use super::wording::{describe, verb_of};

/// The services on each network.
pub(super) type Members = BTreeMap<String, Rc<BTreeSet<String>>>;

/// These limits default to a share of the machine, which a diff does not know. A written limit above
/// the figure here is taken to lift the default.
const LARGE: [(Resource, u64); 3] =
    [(Resource::Memory, 64 << 30), (Resource::Processes, 32_768), (Resource::Disk, 1 << 40)];

/// What one side's grants are read against.
pub(super) struct Reader<'a> {
    pub repository: &'a Repository<'a>,
    pub sources: &'a Sources,
    pub real: Real<'a>,
    pub members: &'a Members,
}

/// Adds the settings that permit nothing, and keeps secrets out of the words of all.
fn of_agent(agent: &AgentSettings, all: &mut Vec<Statement>) {
    all.extend(agent.settings.iter().filter_map(|Spanned { value, span }| match value {
        Setting::Restriction(text) => {
            Some(Statement::new(Meaning::Limit(text.clone()), text.clone(), *span))
        }
        Setting::Literal { name, value } if !name.is_empty() => {
            Some(Statement::setting(format!("the value of `{name}`"), value, *span))
        }
        _ => None,
    }));
    for statement in all {
        statement.text = crate::agents::masked(&statement.text);
    }
}

impl Reader<'_> {
    pub(super) fn statements(&self, environment: &Environment) -> Vec<Statement> {
        let (grants, mut all) = (environment.grants(), Vec::new());
        for grant in grants.in_effect() {
            self.grant(grant, &grants, environment, &mut all);
        }
        all.extend(grants.promises.iter().filter_map(|it| self.promise(it, environment)));
        settings::of_image(&environment.image, self.repository.files, &mut all);
        settings::of_start(environment, &mut all);
        if let Some(agent) = &environment.agent {
            of_agent(agent, &mut all);
        }
        all
    }

    fn grant(
        &self,
        Grant { who, can, cause }: &Grant,
        grants: &Grants,
        environment: &Environment,
        all: &mut Vec<Statement>,
    ) {
        let (mut text, edge) = describe(*who, can);
        let (mut who, mut compared, mut span) = (*who, can.clone(), Some(*cause));
        let (mut around, mut more) = (Surroundings::None, Vec::new());
        let mut also = |can, around, text| {
            more.push(Statement::new(Meaning::Grant(Actor::Agent, can, around), text, *cause))
        };
        match can {
            // An image is compared as a setting, and a `ttl` with each use of the secret.
            Ability::Pull(_) | Ability::Borrow(_) => return,
            Ability::Bind(bind) if bind.source.to_string() == "/dev/null" => return,
            Ability::Bind(bind) => {
                let masking = Masking::of(bind, grants, self.real, all);
                compared = Ability::Bind(masking.bind.clone());
                around = Surroundings::Masking(masking);
            }
            Ability::Volume(Volume { kind, at, .. })
                if !matches!(kind, VolumeKind::Named { .. }) =>
            {
                let text = format!("the scratch space `{at}`");
                return all.push(Statement::setting(text, kind, *cause));
            }
            Ability::Clone(source) => {
                compared = Ability::Clone((self.real)(source));
                span = span.filter(|_| source.anchor != Anchor::Repository || source.escapes());
            }
            Ability::Open { pattern: None, .. } => span = None,
            Ability::JoinNetwork(network) => {
                let members = self.members.get(&network.name).cloned();
                around = Surroundings::Members(members.unwrap_or_default());
            }
            // It is the same command on the host, whoever it is run for.
            Ability::RunOnHost(_) => who = Actor::Agent,
            // A key counts by its content, so that replacing the file shows and moving it does not.
            Ability::Trust { key, .. } => {
                around = Surroundings::Content(content(&key.absolute, self.repository.files));
            }
            Ability::SecurityOption(option) => {
                for (path, hash) in self.seccomp_profiles(option, *cause) {
                    let text =
                        format!("make the system calls that this version of `{path}` allows");
                    let can = Ability::SecurityOption("seccomp".into());
                    also(can, Surroundings::Content(hash), text);
                }
            }
            Ability::Consume(resource, most) => {
                span = span.filter(|_| most.is_some());
                // Other formats have no defaults.
                let large =
                    LARGE.iter().find(|it| it.0 == *resource && environment.container.is_none());
                match (most, large, verb_of(*resource)) {
                    (None, Some(_), verb) => {
                        text = format!("{verb} up to the default for the machine")
                    }
                    (Some(most), Some((_, large)), verb) if *most > *large as f64 => {
                        let text = format!("{verb} beyond the default for most machines");
                        also(Ability::Other(text.clone()), Surroundings::None, text);
                    }
                    _ => {}
                }
            }
            _ => {}
        }
        all.push(Statement { meaning: Meaning::Grant(who, compared, around), text, span, edge });
        all.append(&mut more);
    }

    /// A profile in the repository counts by its content, since an edit can allow any call.
    fn seccomp_profiles(&self, option: &str, span: Span) -> Vec<(HostPath, u64)> {
        let Some(name) = option.strip_prefix("seccomp=") else { return Vec::new() };
        let (root, Repository { files, .. }) = (HostPath::new(Anchor::Repository), self.repository);
        // Compose starts at its file's folder, and a devcontainer's tool at the workspace.
        let file = self.repository.relative(&self.sources.get(span.file).path);
        let folders =
            file.map(|file| root.join(&file).join("..")).into_iter().chain([root.clone()]);
        let found = folders.map(|folder| HostPath::parse(name, &folder)).filter_map(|path| {
            let file = self.repository.root.join(path.parts.join("/"));
            let is_inside = path.anchor == Anchor::Repository && !path.escapes();
            (is_inside && files.kind(&file).is_some()).then(|| (path, content(&file, *files)))
        });
        found.collect()
    }

    /// There is no wildcard here, so a new promise does not compile until `diff` knows what it means.
    fn promise(&self, promise: &Spanned<Promise>, environment: &Environment) -> Option<Statement> {
        use Promise::*;
        let span = promise.span;
        let restriction =
            |text| Statement::new(Meaning::Promise(promise.value.clone()), text, span);
        Some(match &promise.value {
            Isolation(_) => restriction("runs only in a VM".into()),
            Deny(deny) if deny.port == Port::Any => restriction(format!("denies `{}`", deny.host)),
            Deny(deny) => restriction(format!("denies `{}:{}`", deny.host, deny.port)),
            Hide(pattern) | Protect(pattern) if !pattern.starts_with('!') => {
                let is_readable = matches!(promise.value, Protect(_));
                let verb = if is_readable { "protects" } else { "hides" };
                let mut statement = restriction(format!("{verb} `{pattern}`"));
                // A clone has its own `.git`, so a pattern for that matters only to a bind.
                if pattern.trim_start_matches('/').split('/').next() == Some(".git") {
                    let path = (self.real)(&environment.workspace.source).join(pattern);
                    statement.meaning = Meaning::Mask(Mask { path, is_readable });
                }
                statement
            }
            Confine(confinement) => restriction(match confinement {
                Confinement::ReadOnlyRoot => "has a read-only root file system".into(),
                Confinement::Runtime(name) => format!("runs under `{name}`"),
                Confinement::NoNewPrivileges => "forbids gaining privileges".into(),
                Confinement::DropCapability(name) => format!("drops the capability {name}"),
            }),
            User(user) if user.uid != 0 => Statement {
                text: format!("the user `{}`", user.name),
                ..Statement::setting("the user", user, span)
            },
            Variable(it) => {
                Statement::setting(format!("the variable `{}`", it.name), &it.value, span)
            }
            Command(words) => Statement::setting("the command", words, span),
            Setup(line) => Statement::setting("a setup command", line, span),
            Branch(name) => Statement::setting("the branch", name, span),
            Service(service) => {
                let commands = (&service.run.value, service.ready.as_deref());
                Statement::setting(format!("the service `{}`", service.name), commands, span)
            }
            // Each of these provides a grant or bounds one, and is told with that grant.
            User(_) | Root | HostPrivilege(_) | GuestPrivilege(_) => return None,
            ClosedNetwork | Allow(_) | Forward(_) | Publish(_) => return None,
            Credential(_) | Renew(_) | EndExposure(_) => return None,
            Clone(_) | Bind(_) | Only(_) | Hide(_) | Protect(_) => return None,
            Submodules | Collect(_) | Mount(_) | Keep(_) | Login(_) | Instructions(_) => {
                return None;
            }
            RecordConnections | RecordCommands | RecordReads => return None,
            Cpus(_) | Memory(_) | Processes(_) | SharedMemory(_) | Disk(_) | Timeout(_) => {
                return None;
            }
        })
    }
}
