//! Puts the locked files in the image, and points Maven or Gradle at them.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use envc_error::Result;
use envc_image::{Kind, Stage, Tree};
use envc_packages::mirror::place_owned;
use envc_schema::lock::LockedPackage;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha1::{Digest, Sha1};

use crate::project::Tool;
use crate::wrapper::Wrapper;
use crate::{INIT_SCRIPT, MIRROR, SETTINGS, layout};

const METADATA: &str = "maven-metadata.xml";

#[derive(Serialize, Deserialize)]
pub(crate) struct Artifacts {
    pub tool: Tool,
    pub files: Vec<LockedPackage>,
    pub wrapper: Option<Wrapper>,
}

impl Stage for Artifacts {
    fn title(&self) -> String {
        "dependencies maven".into()
    }

    fn identity(&self) -> Value {
        json!([self, SETTINGS, INIT_SCRIPT])
    }

    fn apply(&self, tree: &mut Tree) -> Result<()> {
        MIRROR.place(&self.files, tree)?;
        self.write_metadata(tree)?;
        [SETTINGS, INIT_SCRIPT].into_iter().try_for_each(|(path, text)| tree.write(path, text))?;
        // Steps run as root.
        for home in BTreeSet::from(["/root", tree.account().home.as_str()]) {
            self.furnish(home, tree)?;
        }
        tree.set_variable("ENVC_MAVEN_IMAGE", MIRROR.folder);
        tree.set_variable("ENVC_MAVEN_SOURCE", format!("file://{}", MIRROR.folder));
        tree.set_variable("ENVC_MAVEN_MIRROR_OF", "*");
        Ok(())
    }
}

impl Artifacts {
    /// It lists the versions of earlier stages too.
    fn write_metadata(&self, tree: &Tree) -> Result<()> {
        let folders = BTreeMap::from_iter(self.files.iter().filter_map(|file| {
            Some((Path::new(&MIRROR.path_of(file)).parent()?.parent()?.to_owned(), &file.name))
        }));
        for (folder, name) in folders {
            let artifact = name.rsplit(':').next().unwrap_or_default();
            let has_pom = |it: &String| {
                tree.file(folder.join(it).join(format!("{artifact}-{it}.pom"))).is_some()
            };
            let names = tree.names(&folder)?.into_iter().filter_map(|it| it.into_string().ok());
            let text = layout::metadata(name, names.filter(has_pom).collect());
            let checksum = hex::encode(Sha1::digest(text.as_bytes()));
            tree.write(folder.join(format!("{METADATA}.sha1")), checksum)?;
            tree.write(folder.join(METADATA), text)?;
        }
        Ok(())
    }

    fn furnish(&self, home: &str, tree: &Tree) -> Result<()> {
        let link = |path: &str, target: &str| {
            place_owned(tree, &format!("{home}/{path}"), Kind::Symlink(target.into()), io::empty())
        };
        match self.tool {
            Tool::Gradle => link(".gradle/init.d/envc.gradle", INIT_SCRIPT.0)?,
            Tool::Maven => {
                // One that `copy` or the base put there stays.
                if tree.file(format!("{home}/.m2/settings.xml")).is_none() {
                    link(".m2/settings.xml", SETTINGS.0)?;
                }
                // Maven takes these for installed, whichever repositories it can reach.
                for file in &self.files {
                    link(&format!(".m2/repository/{}", file.path), &MIRROR.path_of(file))?;
                }
            }
        }
        self.wrapper.as_ref().map_or(Ok(()), |wrapper| wrapper.provide(self.tool, home, tree))
    }
}
