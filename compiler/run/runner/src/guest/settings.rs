//! What ordinary programs expect of a machine, and an image does not always say.

use envc_schema::shell_quoted;

use crate::TaskOptions;

/// It comes first, so that the image's own scripts there still add to `PATH`.
pub(super) const LOGIN_SCRIPT: &str = "/etc/profile.d/00-envc.sh";
/// For `nproc` and OpenMP, Go before 1.25, and Python, none of which reads a cgroup's quota.
const PROCESSOR_COUNTS: [&str; 3] = ["OMP_NUM_THREADS", "GOMAXPROCS", "PYTHON_CPU_COUNT"];

/// The image's and the definition's variables replace these.
pub(super) fn default_variables(options: &TaskOptions) -> Vec<(String, String)> {
    let mut all = vec![("LANG".to_owned(), "C.UTF-8".to_owned())];
    // A VM has only the processors that it may use.
    let is_container = !options.runtime.boots_a_kernel();
    if let Some(cpus) = options.environment.resources.cpus.as_ref().filter(|_| is_container) {
        let most = std::thread::available_parallelism().map_or(usize::MAX, usize::from);
        let count = (cpus.value.ceil() as usize).clamp(1, most);
        all.extend(PROCESSOR_COUNTS.map(|name| (name.to_owned(), count.to_string())));
    }
    all
}

/// Undoes the `PATH` that `/etc/profile` sets. Each of `variables` is `NAME=value`.
pub(super) fn login_script(variables: &[String]) -> Option<String> {
    let path = variables.iter().find_map(|line| line.strip_prefix("PATH="))?;
    Some(format!("export PATH={}\n", shell_quoted(path)))
}
