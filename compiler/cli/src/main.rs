mod pipeline;
use pipeline::*;
use envc_schema::*;
fn main() {
    worker::become_helper_if_asked();
    let path = std::path::absolute(std::env::args().nth(1).unwrap()).unwrap();
    let repository = Repository::around(&Disk, path.parent().unwrap());
    let mut sources = Sources::default();
    let d = Loader { repository: &repository, rules: &[] }.definition(&path, &mut sources).unwrap();
    let go = || -> Result<(), Failure> {
        let subject = Subject::new(&path, &d.environments, None)?;
        let store = machine::open_store()?;
        for l in locking::lock(&subject, locking::Mode::Complete, &envc_fetch::Fetcher::new(&store, false))? {
            let image = building::image(&l, &store, false, true)?;
            use envc_targets::Target::*;
            for t in [Oci, Archive, Bundle].into_iter().take(std::env::args().count() - 1) {
            let a = t.write(&image, &envc_targets::Output { store: &store, folder: None, redo: true, in_worker: &|j| worker::write_bundle(j, &store) })?;
            println!("{} {} {:?}", a.digest, a.path.display(), a.warning);
            }
        }
        Ok(())
    };
    match go() { Err(Failure::Outside(p)) => println!("{} {:?}", p.message, p.help), Err(Failure::Mistakes(p)) => println!("{p:#?}"), _ => {} }
}
