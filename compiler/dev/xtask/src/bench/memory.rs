//! How a build's memory grows with its size.

use std::fs;

use super::{Toolchain, report, report_size, shell, time_and_memory};
use crate::{Result, succeed};

/// About the size of the toolchain image. Random bytes stay as large in a layer.
const USUAL_MEGABYTES: usize = 200;
const USUAL_FILES: usize = 2000;

pub(super) fn run(toolchain: &Toolchain) -> Result {
    toolchain.only_downloads(&toolchain.packages(&toolchain.project)?)?;
    succeed(&mut toolchain.cold(&toolchain.project, "build --offline"))?;
    let build = |times: usize| -> Result<[f64; 2]> {
        let image = r#"image { copy "src" to="/opt/src" }"#;
        let project = toolchain.repository("sized", times * USUAL_FILES, image)?;
        let script = format!("head -c {}000000 /dev/urandom > src/data", times * USUAL_MEGABYTES);
        succeed(&mut shell(&script, &project))?;
        let figures = time_and_memory(&toolchain.cold(&project, "build --offline"))?;
        fs::remove_dir_all(project)?;
        Ok(figures)
    };
    let ([usual_time, usual_memory], [time, memory]) = (build(1)?, build(10)?);
    let work = format!("A `copy` of {} MB and {} files", 10 * USUAL_MEGABYTES, 10 * USUAL_FILES);
    report(&work, time, "A tenth of that", usual_time);
    report_size("Its memory", memory, "A tenth of that", usual_memory);
    toolchain.fresh("cold").map(drop)
}
