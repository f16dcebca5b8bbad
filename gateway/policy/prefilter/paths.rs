//! The paths under `input` that rules name. Rules repeat a few, so each is looked up once for a call.

use regorus::Value;

/// An index into what [`InputPaths::resolve`] gives.
pub(super) type PathId = usize;

/// `input` itself.
pub(super) const ROOT: PathId = 0;

/// Each path but the root, as its parent and its last key. A parent comes before its children.
#[derive(Default)]
pub(super) struct InputPaths(Vec<(PathId, Value)>);

impl InputPaths {
    pub fn child(&mut self, parent: PathId, key: Value) -> PathId {
        let path = (parent, key);
        let known = self.0.iter().position(|other| *other == path);
        1 + known.unwrap_or_else(|| {
            self.0.push(path);
            self.0.len() - 1
        })
    }

    pub fn resolve<'a>(&self, input: &'a Value) -> Vec<&'a Value> {
        let mut values = Vec::with_capacity(1 + self.0.len());
        values.push(input);
        for (parent, key) in &self.0 {
            let parent: &Value = values[*parent];
            values.push(&parent[key]);
        }
        values
    }
}
