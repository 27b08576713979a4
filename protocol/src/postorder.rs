//! Serializes a tree as a flat list in postorder. Decoding is iterative and enforces `MAX_DEPTH`,
//! so untrusted input cannot overflow the stack.

use alloc::vec::Vec;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub(crate) trait PostorderTree: Sized {
    type Label: Serialize + for<'de> Deserialize<'de>;
    const MAX_DEPTH: usize;

    fn as_label_and_children(&self) -> (&Self::Label, &[Self]);
    fn build(label: Self::Label, children: Vec<Self>) -> Option<Self>;
}

pub(crate) fn serialize<T: PostorderTree, S: Serializer>(
    tree: &T,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let mut nodes = Vec::new();
    let mut pending = alloc::vec![tree];
    while let Some(tree) = pending.pop() {
        let (label, children) = tree.as_label_and_children();
        nodes.push((label, children.len() as u32));
        pending.extend(children);
    }
    serializer.collect_seq(nodes.iter().rev())
}

pub(crate) fn deserialize<'de, T: PostorderTree, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    let malformed = || D::Error::custom("malformed tree");
    let mut subtrees = Vec::new();
    let mut depths = Vec::new();
    for (label, children) in Vec::<(T::Label, u32)>::deserialize(deserializer)? {
        let first = subtrees.len().checked_sub(children as usize).ok_or_else(malformed)?;
        let depth = depths.drain(first..).max().unwrap_or(0) + 1;
        let tree = T::build(label, subtrees.split_off(first)).filter(|_| depth <= T::MAX_DEPTH);
        subtrees.push(tree.ok_or_else(malformed)?);
        depths.push(depth);
    }
    subtrees.pop().filter(|_| subtrees.is_empty()).ok_or_else(malformed)
}

/// Implements serde's traits for a [`PostorderTree`].
macro_rules! impl_postorder_serde {
    ($tree:ty) => {
        impl serde::Serialize for $tree {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                crate::postorder::serialize(self, to)
            }
        }

        impl<'de> serde::Deserialize<'de> for $tree {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                crate::postorder::deserialize(from)
            }
        }
    };
}
pub(crate) use impl_postorder_serde;
