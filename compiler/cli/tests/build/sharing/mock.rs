//! A registry in memory, for the faults that a real one will not show.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use envc_fixtures::{Answer, Seen, Site, answer};
use envc_store::Digest;

/// Gets each request first, and the plain registry to pass it to.
type Quirk = Box<dyn FnMut(&Seen, &mut dyn FnMut() -> Answer) -> Answer + Send>;
/// By digest, tag or upload.
type Contents = BTreeMap<String, Vec<u8>>;

pub(crate) struct Mock {
    pub(crate) site: Site,
    pub(crate) host: String,
    contents: Arc<Mutex<Contents>>,
    quirk: Arc<Mutex<Quirk>>,
}

impl Mock {
    pub(crate) fn start() -> Self {
        let site = Site::http();
        let contents = Arc::<Mutex<Contents>>::default();
        let quirk: Arc<Mutex<Quirk>> = Arc::new(Mutex::new(Box::new(|_, plain| plain())));
        let (stored, odd) = (contents.clone(), quirk.clone());
        site.answer("/", move |seen| {
            odd.lock().unwrap()(seen, &mut || serve(seen, &mut stored.lock().unwrap()))
        });
        Self { host: format!("127.0.0.1:{}", site.port), site, contents, quirk }
    }

    pub(crate) fn image(&self) -> String {
        format!("{}/acme/agent", self.host)
    }

    pub(crate) fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap()
    }

    pub(crate) fn behave(
        &self,
        quirk: impl FnMut(&Seen, &mut dyn FnMut() -> Answer) -> Answer + Send + 'static,
    ) {
        *self.quirk.lock().unwrap() = Box::new(quirk);
    }

    pub(crate) fn count(&self, method: &str, part_of_path: &str) -> usize {
        let fits = |seen: &&Seen| seen.method == method && seen.path.contains(part_of_path);
        self.site.requests().iter().filter(fits).count()
    }

    /// The digests of a manifest's layers.
    pub(crate) fn layers(&self, name: &str) -> Vec<String> {
        let manifest: serde_json::Value = serde_json::from_slice(&self.contents()[name]).unwrap();
        let layers = manifest["layers"].as_array().unwrap().iter();
        layers.map(|layer| layer["digest"].as_str().unwrap().into()).collect()
    }
}

fn serve(seen: &Seen, contents: &mut Contents) -> Answer {
    let (path, query) = seen.path.split_once('?').unwrap_or((&seen.path, ""));
    let name = path.rsplit('/').next().unwrap().to_owned();
    let here = format!("Location: {path}");
    match &*seen.method {
        _ if path == "/v2/" => answer(200, "", "{}"),
        _ if path.contains("/referrers/") => answer(404, "", ""),
        "POST" => {
            let upload = format!("upload-{}", contents.len());
            contents.insert(upload.clone(), Vec::new());
            answer(202, &(here + &upload), "")
        }
        "PATCH" => {
            contents.get_mut(&name).unwrap().extend(&seen.body);
            answer(202, &here, "")
        }
        "PUT" => {
            let earlier = if query.is_empty() { Vec::new() } else { contents[&name].clone() };
            let whole = [&earlier[..], &seen.body].concat();
            let digest = Digest::of(&whole);
            if !query.is_empty() && !query.ends_with(&digest.hex()) {
                return answer(400, "", "");
            }
            contents.extend([(name, whole.clone()), (digest.to_string(), whole)]);
            answer(201, &here, "")
        }
        _ => match (contents.get(&name), seen.header("range")) {
            (None, _) => answer(404, "", ""),
            (Some(bytes), None) => answer(200, "", bytes.clone()),
            (Some(bytes), Some(range)) => {
                let start: usize = range.trim_matches(|c: char| !c.is_numeric()).parse().unwrap();
                answer(206, "", &bytes[start..])
            }
        },
    }
}
