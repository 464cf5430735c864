//! `envc publish` and `envc sign`.

use std::path::PathBuf;

use envc::{Failure, Machine, Reporter};
use envc_reporter::plural;

use crate::terminal::{self, Exit, Terminal};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Where it is imported from, such as registry.example/team/envc:1 or a git+https address
    #[arg(value_name = "REF")]
    reference: String,
    /// The folder with the templates and the policy
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Sign with this private key; repeat it for several. COSIGN_PASSWORD opens an encrypted one
    #[arg(long, value_name = "FILE", required_unless_present = "unsigned")]
    key: Vec<PathBuf>,
    /// Publish with no signature
    #[arg(long, conflicts_with = "key")]
    unsigned: bool,
}

#[derive(clap::Args)]
pub(crate) struct SignArguments {
    /// The image, such as registry.example/team/name:tag
    #[arg(value_name = "REF")]
    reference: String,
    /// Public keys, of which one must have signed the image already
    #[arg(long, value_name = "FILE", required = true)]
    signer: Vec<PathBuf>,
    /// Sign with this private key; repeat it for several. COSIGN_PASSWORD opens an encrypted one
    #[arg(long, value_name = "FILE", required = true)]
    key: Vec<PathBuf>,
}

pub(crate) fn run(arguments: &Arguments, machine: &Machine) -> Result<Exit, Failure> {
    let Arguments { reference, folder, key, unsigned } = arguments;
    let keys: &[PathBuf] = if *unsigned { &[] } else { key };
    let digest = envc::publish(reference, folder, keys, machine, &Terminal)?;
    Ok(terminal::print(&format!("sha256:{digest}\n"), Exit::Success))
}

pub(crate) fn sign(arguments: &SignArguments, machine: &Machine) -> Result<Exit, Failure> {
    let SignArguments { reference, signer, key } = arguments;
    let added = plural(envc::sign(reference, signer, key, machine)?, "new signature");
    Terminal.status("Signed", &format!("{reference}; {added}"));
    Ok(Exit::Success)
}
