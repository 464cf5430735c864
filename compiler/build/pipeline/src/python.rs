//! `tool python=` in the lock.

use envc_error::Result;
use envc_python::Request;
use envc_schema::model::{Environment, Tool, ToolRegistry};

use crate::sources::{Question, Source};

pub(crate) const SOURCE: Source = Source {
    kind: "wheel",
    // A request that cannot be made matches no lock, and `solve` then says why.
    wanted: |question| {
        let fingerprint = || request(question).map(|request| request.fingerprint().to_string());
        (!tools(question.environment).is_empty()).then(|| fingerprint().unwrap_or_default())
    },
    solve: |question, locked, fetcher| request(question)?.resolve(fetcher, locked),
};

fn request(Question { environment, platform, locked, .. }: &Question) -> Result<Request> {
    Request::new(tools(environment), *platform, locked)
}

fn tools(environment: &Environment) -> Vec<Tool> {
    let own = environment.image.tools.iter().filter(|tool| tool.registry == ToolRegistry::Python);
    own.map(|tool| tool.value.clone()).collect()
}
