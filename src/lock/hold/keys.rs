use std::{ops::Deref, sync::Arc};

/// A lock's keys, sorted and without repeats. The usual single key costs no more than itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::lock) enum Keys {
    One(Arc<str>),
    Several(Arc<Vec<Arc<str>>>),
}

impl FromIterator<Arc<str>> for Keys {
    fn from_iter<I: IntoIterator<Item = Arc<str>>>(keys: I) -> Self {
        let mut keys: smallvec::SmallVec<_, 1> = keys.into_iter().collect();
        keys.sort_unstable();
        keys.dedup();
        keys.into_inner().map_or_else(
            |keys| Self::Several(keys.into_vec().into()),
            |[key]| Self::One(key),
        )
    }
}

impl Deref for Keys {
    type Target = [Arc<str>];

    fn deref(&self) -> &Self::Target {
        match self {
            Self::One(key) => std::slice::from_ref(key),
            Self::Several(keys) => keys,
        }
    }
}
