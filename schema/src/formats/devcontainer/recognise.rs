//! Tells a devcontainer of an unusual name from other JSON files.

use crate::formats::reader::File;
use crate::formats::tree::Node;

/// Keys that say that a file is a devcontainer, or the manifest of a Feature.
const TELLING: &str = "appPort capAdd containerEnv containerUser customizations dockerComposeFile \
    dockerFile forwardPorts hostRequirements initializeCommand onCreateCommand \
    otherPortsAttributes overrideCommand overrideFeatureInstallOrder portsAttributes \
    postAttachCommand postCreateCommand postStartCommand remoteEnv remoteUser runArgs runServices \
    securityOpt shutdownAction updateContentCommand updateRemoteUserUID userEnvProbe waitFor \
    workspaceFolder workspaceMount";
/// Those of them that other programs use too, so that they tell only beside an image.
const BORROWED: &str = "appPort customizations forwardPorts remoteUser waitFor workspaceFolder";
/// A devcontainer's other keys, which many kinds of file have.
const COMMON: &str =
    "$schema build context extensions features image init mounts name privileged secrets settings";

pub(super) fn is_devcontainer(file: &File, config: &Node) -> bool {
    let name = file.path.name().to_lowercase();
    if name.ends_with("devcontainer.json") || name.ends_with("devcontainer.jsonc") {
        return true;
    }
    let keys = || config.map().into_iter().flat_map(|map| map.keys());
    let is_in = |list: &str, key: &String| list.split(' ').any(|known| known == key);
    let is_picture = |image: &String| {
        image.contains("://") || [".png", ".jpg", ".svg"].iter().any(|end| image.ends_with(end))
    };
    let names_image = config.string("image").is_some_and(|image| !is_picture(&image))
        || config.at(&["build", "dockerfile"]).is_some();
    let foreign = keys().filter(|key| !is_in(TELLING, key) && !is_in(COMMON, key)).count();
    let is_telling = |key: &String| is_in(TELLING, key) && (names_image || !is_in(BORROWED, key));
    // The manifests of Features and templates have an `id`.
    config.get("id").is_none()
        && ((keys().any(is_telling) && 2 * foreign <= keys().count())
            || (names_image && foreign == 0))
}
