//! A wheel's archive, and what it says of itself.

pub(crate) mod layout;

use std::fmt::Display;
use std::fs::File;
use std::io::BufReader;

use envc_error::{Error, Result, WRONG_FILE};
use envc_store::read_start;
use zip::ZipArchive;

use crate::platform::WheelName;
use crate::syntax::{self, Requirement};

const LARGEST_TEXT: u64 = 32 << 20;

pub(crate) struct Wheel {
    pub(crate) package: String,
    pub(crate) file: String,
    archive: ZipArchive<BufReader<File>>,
    /// Its `.dist-info` folder, without that suffix.
    stem: String,
}

pub(crate) struct Metadata {
    pub(crate) requires_python: String,
    pub(crate) requirements: Vec<Requirement>,
}

impl Wheel {
    pub(crate) fn open(package: &str, file: &str, content: File) -> Result<Self> {
        let archive = ZipArchive::new(BufReader::new(content)).map_err(|e| damaged(file, e))?;
        let stem = archive.file_names().find_map(|name| {
            let stem = name.strip_suffix(".dist-info/METADATA").filter(|s| !s.contains('/'))?;
            (syntax::normalized(stem.rsplit_once('-')?.0)? == package).then(|| stem.to_owned())
        });
        let stem =
            stem.ok_or_else(|| damaged(file, format!("it has no METADATA of `{package}`")))?;
        let mut wheel = Self { package: package.into(), file: file.into(), archive, stem };
        let about = wheel.text("WHEEL")?;
        let version = fields(&about, "Wheel-Version").next().unwrap_or_default();
        if !version.starts_with("1.") {
            return Err(damaged(file, "its Wheel-Version is not 1"));
        }
        wheel.check_file_name(&about).map(|()| wheel)
    }

    /// A lock chooses a wheel by its file's name, so the wheel itself must say the same.
    fn check_file_name(&mut self, about: &str) -> Result<()> {
        let metadata = self.text("METADATA")?;
        let [name, version] =
            ["Name", "Version"].map(|it| fields(&metadata, it).next().unwrap_or_default());
        let refuse = |own: String| {
            let own: String = own.chars().take(200).collect();
            Err(Error::outside(format!("{} is refused: it {own}", self.file)).help(WRONG_FILE))
        };
        let is_version = |text: &str| {
            let (named, own) =
                (WheelName::parse(&self.file).map(|it| it.version), text.parse().ok());
            // A build may add its label, such as `+cpu`, to the name alone.
            named.zip(own).is_some_and(|(named, own)| named == own || named.without_local() == own)
        };
        if syntax::normalized(&name).as_ref() != Some(&self.package) || !is_version(&version) {
            return refuse(format!("holds `{name}` {version}"));
        }
        // Tools that repair or rename a wheel change all of its tag but the processor.
        let tags = Vec::from_iter(fields(about, "Tag"));
        let named = Vec::from_iter(processors(self.file.trim_end_matches(".whl")));
        let fits = |tag: &String| processors(tag).any(|own| own == "any" || named.contains(&own));
        if !tags.is_empty() && !tags.iter().any(fits) {
            return refuse(format!("is for {}", tags.join(", ")));
        }
        Ok(())
    }

    pub(crate) fn metadata(&mut self) -> Result<Metadata> {
        let text = self.text("METADATA")?;
        let requirements = fields(&text, "Requires-Dist").filter_map(|line| {
            match syntax::requirement(&line) {
                // What only an extra needs may be anything, even a URL.
                Err(_) if line.split_once(';').is_some_and(|(_, m)| m.contains("extra")) => None,
                parsed => Some(
                    parsed.map_err(|e| damaged(&self.file, format!("in METADATA, {}", e.message))),
                ),
            }
        });
        Ok(Metadata {
            requirements: requirements.collect::<Result<_>>()?,
            requires_python: fields(&text, "Requires-Python").next().unwrap_or_default(),
        })
    }

    /// A file of `.dist-info`, or nothing if it is absent.
    fn text(&mut self, name: &str) -> Result<String> {
        let name = format!("{}.dist-info/{name}", self.stem);
        let Some(at) = self.archive.index_for_name(&name) else { return Ok(String::new()) };
        Ok(String::from_utf8_lossy(&self.bytes(at, LARGEST_TEXT)?).into())
    }

    fn bytes(&mut self, at: usize, limit: u64) -> Result<Vec<u8>> {
        let entry = self.archive.by_index(at).map_err(|error| damaged(&self.file, error))?;
        let bytes = read_start(entry, limit + 1).map_err(|why| damaged(&self.file, why))?;
        if bytes.len() as u64 > limit {
            return Err(damaged(&self.file, "one of its files is too large"));
        }
        Ok(bytes)
    }
}

/// Of each platform that a tag ends with: `any`, or a processor such as `x86_64`.
fn processors(tag: &str) -> impl Iterator<Item = &str> {
    tag.rsplit('-').next().unwrap_or_default().split('.').map(|platform| {
        let last = platform.rsplit('_').next().unwrap_or_default();
        if platform.ends_with("x86_64") { "x86_64" } else { last }
    })
}

/// The values of one header, in the form of an e-mail's.
fn fields(text: &str, name: &str) -> impl Iterator<Item = String> + use<> {
    let (mut values, mut is_open) = (Vec::<String>::new(), false);
    for line in text.lines().take_while(|line| !line.is_empty()) {
        if line.starts_with([' ', '\t']) {
            values.last_mut().filter(|_| is_open).into_iter().for_each(|last| last.push_str(line));
            continue;
        }
        let value = line.split_once(':').filter(|(key, _)| key.eq_ignore_ascii_case(name));
        is_open = value.is_some();
        values.extend(value.map(|(_, value)| value.trim().to_owned()));
    }
    values.into_iter()
}

fn damaged(file: &str, cause: impl Display) -> Error {
    Error::input(format!("{file} cannot be installed: {cause}"))
        .help("pin another version, and tell the package's authors")
}
