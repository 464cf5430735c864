//! Recognises the requests of git's smart and dumb HTTP protocols.

use envc_schema::model::GitAccess;

use crate::push::is_object_id;
use crate::rule::RequestSummary;

const SERVICES: [(&str, GitAccess); 2] =
    [("git-upload-pack", GitAccess::Fetch), ("git-receive-pack", GitAccess::Push)];
const DUMB_FILES: [&str; 5] = [
    "/HEAD",
    "/info/refs",
    "/objects/info/alternates",
    "/objects/info/http-alternates",
    "/objects/info/packs",
];

/// The access that a request needs and its repository's path, if git would make that request.
pub(crate) fn classify(asked: &RequestSummary) -> Option<(GitAccess, &str)> {
    let path = asked.path.as_deref()?;
    match (asked.method.as_str(), asked.query.as_deref()) {
        ("GET" | "HEAD", None) => Some((GitAccess::Fetch, dumb_repository(path)?)),
        ("GET", Some(query)) => {
            let service = query.strip_prefix("service=")?;
            let (_, access) = SERVICES.iter().find(|(name, _)| *name == service)?;
            Some((*access, path.strip_suffix("/info/refs")?))
        }
        ("POST", None) => {
            let (repository, service) = path.rsplit_once('/')?;
            let (_, access) = SERVICES.iter().find(|(name, _)| *name == service)?;
            // A forge's API may take a form at any path that happens to end this way.
            let is_git = asked.content_types == [format!("application/x-{service}-request")];
            is_git.then_some((*access, repository))
        }
        _ => None,
    }
}

/// Whether a request's body says which refs are to change.
pub(crate) fn is_push(asked: &RequestSummary) -> bool {
    asked.method == "POST" && classify(asked).is_some_and(|(access, _)| access == GitAccess::Push)
}

/// The push options with which GitLab merges a branch, and Gitea changes a repository's settings.
pub(crate) fn reaches_further(option: &str) -> bool {
    let key = option.split('=').next().unwrap_or_default().trim().to_lowercase();
    key.starts_with("repo.") || key.contains(".auto_merge") || key.contains(".merge_when")
}

fn dumb_repository(path: &str) -> Option<&str> {
    if let Some(repository) = DUMB_FILES.iter().find_map(|file| path.strip_suffix(file)) {
        return Some(repository);
    }
    let (repository, object) = path.rsplit_once("/objects/")?;
    let hash = match object.split_once('/')? {
        ("pack", file) => {
            let file = file.strip_prefix("pack-")?;
            file.strip_suffix(".pack").or(file.strip_suffix(".idx"))?.to_owned()
        }
        (start, rest) if start.len() == 2 => format!("{start}{rest}"),
        _ => return None,
    };
    is_object_id(&hash).then_some(repository)
}
