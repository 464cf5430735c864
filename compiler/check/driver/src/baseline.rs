//! `envc check --baseline`: reports only the findings that a file does not list.

use std::io::Write;
use std::path::Path;

use envc_error::Error;
use envc_lints::{Claim, Finding, Sifted};
use envc_report::{baseline_spelling, baseline_text, parse_baseline};
use envc_schema::{Disk, Files, Repository, decode_lossy};

use crate::check::Checked;

const LARGEST: usize = 16 << 20;

/// What a baseline did to a check.
pub struct Applied {
    pub hidden: usize,
    /// How many findings remain that a policy lets no baseline hide.
    pub firm: usize,
    /// The entries that hide nothing, although their file was checked or is gone.
    pub stale: Vec<Claim>,
}

pub fn read(path: &Path) -> Result<Vec<Claim>, Error> {
    let bytes = Disk.read_whole(path, LARGEST).map_err(|error| error.to_string());
    bytes.and_then(|bytes| parse_baseline(&decode_lossy(&bytes))).map_err(|why| {
        Error::input(format!("cannot use the baseline {}: {why}", path.display()))
            .help("restore it, or write a new file with `envc check --write-baseline FILE`")
    })
}

/// Takes the findings that `known` lists out of `checked`.
pub fn apply(checked: &mut Checked, known: &[Claim], repository: &Repository) -> Applied {
    let findings = std::mem::take(&mut checked.findings);
    let Sifted { new, hidden, mut stale } =
        Sifted::of(findings, known, &baseline_spelling(&checked.sources, repository));
    // A file with mistakes was not judged, so its entries may still be needed.
    let is_judged = !new.iter().any(Finding::is_invalid_input);
    stale.retain(|claim| is_judged && is_in_scope(claim, checked, repository));
    let firm = new.iter().filter(|it| it.with_related().any(|part| part.is_firm)).count();
    checked.findings = new;
    Applied { hidden, firm, stale }
}

/// Replaces the baseline at `path`, and gives its entries. It keeps those of files that were not
/// checked. With a mistake in the input it writes nothing, and gives `None`.
pub fn write(
    path: &Path,
    checked: &Checked,
    repository: &Repository,
) -> Result<Option<Vec<Claim>>, Error> {
    if checked.findings.iter().any(Finding::is_invalid_input) {
        return Ok(None);
    }
    // This also keeps a slip of the hand from replacing some other file.
    let mut claims = if Disk.kind(path).is_some() { read(path)? } else { Vec::new() };
    claims.retain(|claim| !is_in_scope(claim, checked, repository));
    let found = Sifted::known(&checked.findings, &baseline_spelling(&checked.sources, repository));
    claims.extend(found.into_iter().filter(|claim| !claim.is_firm));
    let save = || -> std::io::Result<()> {
        let mut draft = envc_store::draft_of(path)?;
        draft.write_all(baseline_text(claims.clone()).as_bytes())?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        Ok(())
    };
    save().map_err(|error| {
        Error::outside(format!("cannot write the baseline {}: {error}", path.display()))
            .help("check that its folder exists, and that you may write there")
    })?;
    Ok(Some(claims))
}

fn is_in_scope(claim: &Claim, checked: &Checked, repository: &Repository) -> bool {
    let path = repository.root.join(&claim.file);
    checked.sources.has(&path) || Disk.kind(&path).is_none()
}
