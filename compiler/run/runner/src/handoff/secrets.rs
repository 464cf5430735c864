//! Keeps exposed secrets off the branch. Only salted hashes of them are stored, which is enough to
//! find them after envc was killed, or after the secret has changed.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::ops::Range;
use std::path::Path;

use envc_error::{Context, Error, Result};
use envc_store::Digest;
use serde::{Deserialize, Serialize};

use super::objections::Objection;
use crate::git::Git;

/// A shorter value would be found in any large file by chance.
const SHORTEST: usize = 6;
const LONGEST: usize = 4096;
/// This much of an encoded secret is enough to recognise it.
const LONGEST_ENCODED: usize = 60;
const MOST_TOKENS: usize = 256;
const CHUNK: u64 = 1 << 20;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Fingerprints {
    salt: String,
    known: BTreeSet<Fingerprint>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Fingerprint {
    /// A short hash of the first bytes, which rules out nearly every place at once.
    start: u16,
    length: usize,
    digest: Digest,
}

impl Fingerprints {
    pub(crate) fn learn(&mut self, secret: &[u8]) {
        if self.salt.is_empty() {
            let unique = format!("{} {}", jiff::Timestamp::now(), std::process::id());
            self.salt = Digest::of(unique).hex();
        }
        for form in spellings(secret.trim_ascii()).iter().filter(|form| form.len() >= SHORTEST) {
            let form = &form[..form.len().min(LONGEST)];
            let (start, length, digest) = (start_of(form), form.len(), self.digest(form));
            self.known.insert(Fingerprint { start, length, digest });
        }
    }

    pub(crate) fn mask(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.mask_bytes(text.as_bytes())).into()
    }

    pub(crate) fn mask_bytes(&self, text: &[u8]) -> Vec<u8> {
        let mut bytes = text.to_vec();
        self.find(text).into_iter().for_each(|(at, _)| bytes[at].fill(b'*'));
        bytes
    }

    pub(super) fn is_in(&self, file: &Path) -> io::Result<bool> {
        Ok(!self.known.is_empty() && !self.search_stream(std::fs::File::open(file)?)?.is_empty())
    }

    /// Looks in every file, name and message that `tip` adds to the commits that it is built on.
    pub(super) fn objections(
        &self,
        git: &Git,
        tip: &str,
        sources: &[&str],
    ) -> Result<Vec<Objection>> {
        if self.known.is_empty() {
            return Ok(Vec::new());
        }
        let range = [&[tip, "--not"][..], sources].concat();
        let mut found = self.search(git, &range)?;
        if !found.is_empty() {
            // A value that the repository has already, such as a test's password, is not a new leak.
            let old = self.search(git, &[&["--no-walk"][..], sources].concat())?;
            let old: BTreeSet<_> = old.into_iter().flat_map(|hit| hit.values).collect();
            found.retain(|hit| !hit.values.is_subset(&old));
        }
        let objection = |Hit { id, kind, path, .. }| {
            let adding = ["log", "--format=%H", "-s", "-t", "-m", &format!("--find-object={id}")];
            let (commit, place) = match kind.as_str() {
                "commit" => (id, "its message or author".into()),
                _ => {
                    let commits = git.line(&[&adding[..], &range[..]].concat())?;
                    let place =
                        if kind == "blob" { format!("`{path}`") } else { "a file's name".into() };
                    (commits.lines().last().unwrap_or(tip).into(), place)
                }
            };
            Ok(Objection {
                commit,
                what: format!("has the value of an exposed credential in {place}"),
            })
        };
        found.into_iter().take(100).map(objection).collect()
    }

    fn search(&self, git: &Git, range: &[&str]) -> Result<Vec<Hit>> {
        let objects = git.feed(&[&["rev-list", "--objects"], range].concat(), b"")?;
        let format = "--batch=%(objectname) %(objecttype) %(objectsize) %(rest)";
        let search = || {
            let mut command = git.command(&["cat-file", format]);
            let mut child = command.stderr(std::process::Stdio::null()).spawn()?;
            let (input, output) = (child.stdin.take(), child.stdout.take());
            let hits = std::thread::scope(|scope| {
                scope.spawn(|| input.map(|mut input| input.write_all(&objects)));
                self.search_batch(BufReader::new(output.ok_or(io::ErrorKind::BrokenPipe)?))
            });
            io::Result::Ok((child.wait()?, hits?))
        };
        match search().could_not("search the work for secrets")? {
            (status, hits) if status.success() => Ok(hits),
            _ => Err(Error::outside("`git cat-file` failed while searching the work for secrets")),
        }
    }

    fn search_batch(&self, mut batch: impl BufRead) -> io::Result<Vec<Hit>> {
        let (mut hits, mut header) = (Vec::new(), Vec::new());
        while batch.read_until(b'\n', &mut header)? > 0 {
            let line = String::from_utf8_lossy(&header).trim_end_matches('\n').to_owned();
            let [id, kind, size, path] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else {
                return Err(io::Error::other("an object is missing"));
            };
            let size: u64 = size.parse().map_err(io::Error::other)?;
            let values = self.search_stream((&mut batch).take(size + 1))?;
            if !values.is_empty() {
                hits.push(Hit { id: id.into(), kind: kind.into(), path: path.into(), values });
            }
            header.clear();
        }
        Ok(hits)
    }

    fn search_stream(&self, mut stream: impl Read) -> io::Result<BTreeSet<Digest>> {
        let (mut values, mut window) = (BTreeSet::new(), Vec::new());
        while (&mut stream).take(CHUNK).read_to_end(&mut window)? > 0 {
            // Encoders wrap their lines, and UTF-16 has a zero beside each letter.
            let mut joined = window.clone();
            joined.retain(|byte| !matches!(byte, b'\n' | b'\r' | 0));
            let found = [&window, &joined].into_iter().flat_map(|bytes| self.find(bytes));
            values.extend(found.map(|(_, digest)| digest));
            window.drain(..window.len().saturating_sub(LONGEST));
        }
        Ok(values)
    }

    fn find(&self, bytes: &[u8]) -> Vec<(Range<usize>, Digest)> {
        let mut starts = [0_u64; 1 << 10];
        for it in &self.known {
            starts[usize::from(it.start >> 6)] |= 1 << (it.start & 63);
        }
        let mut found = Vec::new();
        for (at, window) in bytes.windows(SHORTEST).enumerate() {
            let start = start_of(window);
            if starts[usize::from(start >> 6)] & (1 << (start & 63)) == 0 {
                continue;
            }
            for it in self.known.iter().filter(|it| it.start == start) {
                let place = at..at + it.length;
                if bytes.get(place.clone()).is_some_and(|text| self.digest(text) == it.digest) {
                    found.push((place, it.digest));
                }
            }
        }
        found
    }

    fn digest(&self, bytes: &[u8]) -> Digest {
        Digest::of([self.salt.as_bytes(), bytes].concat())
    }
}

/// An object with secrets in it.
struct Hit {
    id: String,
    kind: String,
    path: String,
    values: BTreeSet<Digest>,
}

fn start_of(bytes: &[u8]) -> u16 {
    let word =
        u64::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3], bytes[4], bytes[5], 0, 0]);
    (word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as u16
}

/// The ways in which programs write a secret down without meaning to hide it.
fn spellings(secret: &[u8]) -> Vec<Vec<u8>> {
    let text = String::from_utf8_lossy(secret);
    let in_json = serde_json::Value::from(&*text).to_string();
    let mut forms: Vec<Vec<u8>> = vec![secret.into(), in_json[1..in_json.len() - 1].into()];
    forms.push(String::from_iter(url::form_urlencoded::byte_serialize(secret)).into());

    let mut encoded = envc_gateway::encodings(secret);
    encoded.push(encoded[0].to_uppercase());
    let encoded = encoded.into_iter().filter(|form| form.len() >= 2 * SHORTEST);
    forms.extend(encoded.map(|form| form[..form.len().min(LONGEST_ENCODED)].into()));

    forms.extend(envc_gateway::secret_tokens(&text).take(MOST_TOKENS).map(Into::into));
    forms
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};

    use super::*;

    const KEY: &str = "not/a+real-key-0f3a9c";

    fn knowing(secret: &str) -> Fingerprints {
        let mut fingerprints = Fingerprints::default();
        fingerprints.learn(secret.as_bytes());
        fingerprints
    }

    fn finds(fingerprints: &Fingerprints, bytes: &[u8]) -> bool {
        !fingerprints.search_stream(bytes).unwrap().is_empty()
    }

    #[test]
    fn a_secret_is_found_in_its_usual_spellings_and_is_not_stored() {
        let known = knowing(&format!("{KEY}\n"));
        let basic = |user: &str| BASE64_STANDARD_NO_PAD.encode(format!("{user}:{KEY}"));
        for text in [
            &format!("A={KEY};"),
            "?k=not%2Fa%2Breal-key-0f3a9c&",
            &basic("a"),
            &basic("ab"),
            &basic("abc"),
        ] {
            assert!(finds(&known, text.as_bytes()), "{text}");
        }
        let (wrapped, wide) = (basic("a"), KEY.encode_utf16().flat_map(u16::to_le_bytes));
        assert!(finds(&known, format!("{}\r\n{}", &wrapped[..15], &wrapped[15..]).as_bytes()));
        assert!(finds(&known, &Vec::from_iter(wide)));
        assert!(!finds(&known, b"not/a+real-key-0f3a9d, not/a+real"));
        assert!(!serde_json::to_string(&known).unwrap().contains("real"));
        assert_eq!(known.mask(&format!("`{KEY}.txt`")), format!("`{}.txt`", "*".repeat(KEY.len())));
    }

    #[test]
    fn it_is_found_across_the_border_of_a_chunk() {
        let padding = vec![0; CHUNK as usize - 3];
        assert!(finds(&knowing(KEY), &[&padding, KEY.as_bytes()].concat()));
    }

    #[test]
    fn one_key_of_a_file_is_found_and_its_field_names_are_not() {
        let known = knowing(&format!("[default]\naws_secret_access_key = {KEY}\n"));
        assert!(finds(&known, KEY.as_bytes()));
        assert!(!finds(&known, b"[default]\naws_secret_access_key = $KEY\n"));
    }
}
