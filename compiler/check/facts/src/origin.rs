//! Which repository a checkout is of.

use envc_schema::model::repository_name;

use crate::{Checkout, git_config};

impl Checkout<'_> {
    /// The name of the `origin` remote. Only the repository's own config is read, and none of its
    /// includes, which could lead to a file that a commit supplies.
    pub fn origin(&self) -> Option<String> {
        let config = self.text(&self.git().common.join("config"))?;
        repository_name(&origin_url(&config)?).ok()
    }
}

fn origin_url(config: &str) -> Option<String> {
    let lines = config.lines().map(str::trim);
    let section = lines.skip_while(|line| *line != "[remote \"origin\"]").skip(1);
    let section = Vec::from_iter(section.take_while(|line| !line.starts_with('[')));
    let settings = git_config::parse(&format!("[remote]\n{}", section.join("\n")));
    settings.into_iter().find(|(name, _)| name == "remote.url").map(|(_, url)| url)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_remote_named_origin_counts() {
        let other = "[remote \"fork\"]\n\turl = a\n";
        assert_eq!(super::origin_url(other), None);
        let config = format!("{other}[remote \"origin\"]\n\tpushurl = b\n\tURL = c\n{other}");
        assert_eq!(super::origin_url(&config).unwrap(), "c");
    }
}
