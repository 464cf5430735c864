use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "todo-unsettled",
    severity: Error,
    properties: &[Property::Unwaivable, Property::GrantsNothing],
    summary: "A `todo` has not been settled",
    why: "The environment is not yet what it was converted from, or what its author meant.",
    fix: "Write what the environment needs in its place, or delete it if nothing is needed.",
    container_fix: ContainerFix::Same,
    details: "`envc init --from` writes a `todo` for each setting that has no equivalent, so that \
        none is dropped in silence.",
    fires: &[(Error, r#"todo "Install what the Dockerfile did""#)],
    passes: &[r#"description "Nothing to do""#],
    check: |cx, hits| {
        let todos = cx.environment.todos.iter();
        hits.extend(todos.map(|todo| Hit::new(todo.span, "this is still to be settled")));
    },
};
