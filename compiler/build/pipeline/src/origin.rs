//! The repository and the commit that provenance names.

use std::collections::BTreeSet;

use envc_driver::Selection;
use envc_error::{Error, Result};
use envc_facts::Head;
use envc_reporter::Reporter;
use envc_schema::model::Environment;
use envc_targets::Origin;
use url::Url;

use crate::inputs;

/// `None` outside a repository. The image does not depend on it, so a git that fails is a warning.
pub(crate) fn of(
    selection: &Selection,
    environment: &Environment,
    reporter: &dyn Reporter,
) -> Option<Origin> {
    read(selection, environment).unwrap_or_else(|Error { message, help, .. }| {
        let help = help.map(|help| format!("; {help}")).unwrap_or_default();
        reporter.warn(&format!("the provenance names no commit: {message}{help}"));
        None
    })
}

fn read(selection: &Selection, environment: &Environment) -> Result<Option<Origin>> {
    let (root, definition) = (selection.repository(), selection.definition());
    let Some(head) = Head::of(&root).map_err(inputs::git_error)? else { return Ok(None) };
    let image = &environment.image;
    let mut named = selection.inputs(environment);
    named.push(definition.with_file_name(envc_schema::lock::FILE_NAME));
    named.extend(image.copies.iter().map(|copy| copy.source.absolute.clone()));
    named.extend(image.dependencies.iter().map(|each| each.lock_file.absolute.clone()));
    named.extend(image.steps.iter().flat_map(|step| &step.inputs).map(|it| it.absolute.clone()));
    // The templates that envc ships are no files.
    named.retain(|path| path.starts_with(&root) && path.symlink_metadata().is_ok());
    let mut files = BTreeSet::new();
    for path in &named {
        files.extend(inputs::paths(path)?);
    }
    Ok(Some(Origin {
        repository: head.remote.as_deref().and_then(public_address),
        path: definition.strip_prefix(&root).unwrap_or(&definition).to_string_lossy().into(),
        uncommitted_changes: !head.has(&named, &files).map_err(inputs::git_error)?,
        commit: head.commit,
    }))
}

/// A remote's address with nothing that could be a login. `None` for a path or a helper's command.
fn public_address(remote: &str) -> Option<String> {
    let url = match remote.split_once(':')? {
        (_, rest) if rest.starts_with("//") => Url::parse(remote).ok()?,
        // As in `git@host:path`.
        (host, path) if !host.contains('/') && !path.starts_with(':') => {
            Url::parse(&format!("ssh://{host}/{}", path.trim_start_matches('/'))).ok()?
        }
        _ => return None,
    };
    // A login with a `/` or a `#` in it is read as the host, and leaves its `@` further on.
    let is_clear = !url[url::Position::BeforePath..].contains('@');
    (is_clear && ["http", "https", "ssh", "git"].contains(&url.scheme())).then(|| {
        format!("{}://{}", url.scheme(), &url[url::Position::BeforeHost..url::Position::AfterPath])
    })
}
