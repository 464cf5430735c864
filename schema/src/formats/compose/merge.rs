//! How Compose lays one file or service over another.

use std::rc::Rc;

use crate::formats::tree::{Map, Node, Tag, Value};

/// Merges `over` into `base`. `path` holds the keys that lead to both.
///
/// Lists only grow here. Of two mounts, devices or variables with one name, lowering keeps the last.
pub(super) fn merge<'a>(base: &mut Node, over: &'a Node, path: &mut Vec<&'a str>) {
    let setting = if let ["services", _, setting @ ..] = path.as_slice() { setting } else { &[] };
    if over.tag.is_some() || base.is_null() || base.tag == Some(Tag::Reset) {
        return *base = over.clone();
    }
    match setting {
        ["command" | "entrypoint"] | ["environment", _] | ["build", "args", _] => {
            *base = over.clone();
        }
        _ if over.is_null() => {}
        ["environment" | "sysctls"] | ["build", "args" | "additional_contexts"]
            if base.map().is_none() || over.map().is_none() =>
        {
            base.value = list(base.assignments(), &over.assignments());
        }
        ["extra_hosts"] => base.value = list(base.assignments(), &over.assignments()),
        ["env_file" | "tmpfs"] => base.value = list(base.items().to_vec(), over.items()),
        ["build"] => merge_as_maps(base, over, path, |context| Some(("context".into(), context))),
        ["networks"] => merge_as_maps(base, over, path, |name| {
            Some((name.text()?.symbolic(), Node::new(Value::Null, name.span)))
        }),
        _ => merge_plainly(base, over, path),
    }
}

/// `node` with its tags applied, so that they do not act again on something else.
pub(super) fn settled(node: &Node) -> Node {
    let Some(map) = node.map() else { return Node { tag: None, ..node.clone() } };
    let kept = map.iter().filter(|(_, (_, node))| node.tag != Some(Tag::Reset));
    let kept = kept.map(|(key, (span, node))| (key.clone(), (*span, settled(node))));
    Node::new(Value::Map(Rc::new(kept.collect())), node.span)
}

fn merge_plainly<'a>(base: &mut Node, over: &'a Node, path: &mut Vec<&'a str>) {
    match (&mut base.value, &over.value) {
        (Value::List(items), Value::List(more)) => Rc::make_mut(items).extend_from_slice(more),
        (Value::Map(map), Value::Map(more)) => {
            let map = Rc::make_mut(map);
            for (key, entry) in more.iter() {
                path.push(key);
                match map.get_mut(key) {
                    Some((_, node)) => merge(node, &entry.1, path),
                    None => _ = map.insert(key.clone(), entry.clone()),
                }
                path.pop();
            }
        }
        _ => *base = over.clone(),
    }
}

/// For settings with a short form, where `entry` says what each item of that stands for.
fn merge_as_maps(
    base: &mut Node,
    over: &Node,
    path: &[&str],
    entry: fn(Node) -> Option<(String, Node)>,
) {
    let as_map = |node: &Node| {
        if node.map().is_some() {
            return node.clone();
        }
        let entries = node.items().iter().cloned().filter_map(entry);
        let map: Map = entries.map(|(key, node)| (key, (node.span, node))).collect();
        Node { value: Value::Map(Rc::new(map)), ..*node }
    };
    *base = as_map(base);
    merge_plainly(base, &as_map(over), &mut path.to_vec());
}

fn list(mut items: Vec<Node>, more: &[Node]) -> Value {
    items.extend_from_slice(more);
    Value::List(Rc::new(items))
}
