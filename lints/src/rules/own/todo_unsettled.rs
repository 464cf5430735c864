use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "todo-unsettled",
    severity: Error,
    properties: &[Property::Unwaivable, Property::GrantsNothing],
    summary: "A `todo` has not been resolved",
    why: "The environment still lacks something that its author meant it to have, or that the file \
        it was converted from had.",
    fix: "Write what the environment needs in its place, or delete it if nothing is needed.",
    container_fix: ContainerFix::Same,
    details: "`envc init --from` writes a `todo` for each setting that has no equivalent, so that \
        none is silently dropped.",
    cases: r#"
        error: todo "Install what the Dockerfile did"
        passes: description "Nothing to do"
    "#,
    check: |cx, hits| {
        let todos = cx.environment.todos.iter();
        hits.extend(todos.map(|todo| Hit::new(todo.span, "this `todo` is not resolved yet")));
    },
};
