//! Paths that the agent writes and the host runs.

mod agent_config_writable;
mod editor_config_writable;
mod env_definition_writable;
mod env_loader_writable;
mod git_config_writable;
mod git_dir_redirectable;
mod git_hooks_path_writable;
mod git_hooks_writable;
mod git_linked_dir_writable;
mod hook_manager_config_writable;
mod host_command;
mod host_startup_writable;
mod ignored_executables_writable;
mod live_worktree_writable;
mod protection_ineffective;

use crate::rules::prelude::*;

pub(super) const FAMILY: Family = Family {
    title: "Paths that the agent writes and the host runs",
    rules: &[
        git_hooks_writable::RULE,
        git_config_writable::RULE,
        git_dir_redirectable::RULE,
        git_linked_dir_writable::RULE,
        git_hooks_path_writable::RULE,
        hook_manager_config_writable::RULE,
        env_loader_writable::RULE,
        editor_config_writable::RULE,
        agent_config_writable::RULE,
        env_definition_writable::RULE,
        host_command::RULE,
        host_startup_writable::RULE,
        ignored_executables_writable::RULE,
        live_worktree_writable::RULE,
        protection_ineffective::RULE,
    ],
};

const PRIVATE_CLONE: ContainerFix = ContainerFix::Each {
    devcontainer: "Set `workspaceMount` to a volume and clone into it, so that the agent has a \
        private copy.",
    compose: "Clone the repository into a volume in place of this bind, or add `:ro` to \
        it.",
};
const READ_ONLY_GIT: ContainerFix = ContainerFix::Each {
    devcontainer: "A devcontainer binds the whole repository by default. Set `workspaceMount` \
        to a volume and clone into it, or add a `readonly` mount of all of `.git`, \
        in the string form.",
    compose: "Clone the repository into a volume. To keep the bind, mount all of `.git` \
        over it with `:ro`.",
};
