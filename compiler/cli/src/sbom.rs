//! `envc sbom`.

use envc_error::Error;
use envc_image::Cache;
use envc_schema::model::Platform;
use envc_store::Store;
use envc_targets::{Document, Form, Target};

use crate::artifacts::{Targets, Wanted};
use crate::build::passes_check;
use crate::pipeline::flags::Flags;
use crate::pipeline::{Failure, Selection, Subject, machine};
use crate::terminal::{self, Exit};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    flags: Flags,
}

pub(crate) fn run(arguments: &Arguments) -> Exit {
    arguments.selection.run(|subject| {
        let environment = subject.only_environment()?;
        let wanted = match arguments.targets.named()?[..] {
            [] if environment.vm_only().is_some() => Wanted::Machine(Form::Vm),
            [] => Wanted::Container(Target::Oci),
            [one] => one,
            _ => {
                let error = Error::input("a bill of materials is about one artifact");
                return Err(error.help("name one --target").into());
            }
        };
        if !passes_check(subject) {
            return Ok(Exit::Findings);
        }
        let store = machine::open_store()?;
        let bill = store.repairing(|| bill(subject, wanted, &arguments.flags, &store))?;
        // A scanner would pass it, having seen none of those packages.
        if let Some(database) = bill.unread {
            let error = Error::input(format!("envc cannot list the packages in {database}"));
            let error = error.help("scan the image itself: `envc build --target archive`");
            return Err(Failure::in_environment(error.about("image.from"), environment));
        }
        Ok(terminal::print(&format!("{:#}\n", bill.predicate), Exit::Success))
    })
}

/// Of this machine's platform, or else of the first.
fn bill(
    subject: &Subject,
    wanted: Wanted,
    flags: &Flags,
    store: &Store,
) -> Result<Document, Failure> {
    let built = flags.build(subject, &[wanted], store, Cache::Use)?.remove(0);
    let (images, host) = (&built.images.all, Platform::HOST.to_string());
    let is_native = |image: &&envc_targets::Image| {
        image.descriptor().platform.is_some_and(|platform| platform.to_string() == host)
    };
    let documents = match wanted {
        Wanted::Machine(form) => built.machine(form).1.clone(),
        Wanted::Container(_) => {
            images.iter().find(is_native).unwrap_or(&images[0]).documents(store)?
        }
    };
    let bill = documents.iter().find(|each| Document::is_bill(each));
    Ok(Document::read(
        bill.ok_or_else(|| Error::outside("the image has no bill of materials"))?,
        store,
    )?)
}
