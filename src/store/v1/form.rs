//! Ties a live type to the type that stands for it in files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use smallvec::SmallVec;

use crate::model::trial::FillCall;
use crate::probe::Skip;
use crate::spec::List;
use crate::store::checkpoint::Shard;

/// The stored form of the live type `L`.
pub trait Form<L>: Sized {
    fn of(live: &L) -> Self;
    fn live(self) -> Result<L, String>;
}

/// Declares stored structs: `Stored = Live { key: Form }`, or `key = field: Form` where the live
/// field has another name. A live field that is missing here does not compile.
macro_rules! structs {
    ($($(#[$outer:meta])* $name:ident = $live:path {
        $($(#[$inner:meta])* $key:ident $(= $field:ident)?: $form:ty),* $(,)?
    })*) => {$(
        #[derive(serde::Serialize, serde::Deserialize)]
        $(#[$outer])*
        pub struct $name { $($(#[$inner])* pub $key: $form),* }

        impl Form<$live> for $name {
            fn of(live: &$live) -> Self {
                type Live = $live;
                let Live { $($($field:)? $key),* } = live;
                Self { $($key: Form::of($key)),* }
            }

            fn live(self) -> Result<$live, String> {
                type Live = $live;
                $(let $key = Form::live(self.$key)?;)*
                Ok(Live { $($($field:)? $key),* })
            }
        }
    )*};
}

/// Declares the word that stands for each variant of an enum: `Live { Variant = "word" }`.
macro_rules! words {
    ($($live:ty { $($variant:ident = $word:literal),* $(,)? })*) => {$(
        impl Form<$live> for String {
            fn of(live: &$live) -> Self {
                type Live = $live;
                match live { $(Live::$variant => $word.into()),* }
            }

            fn live(self) -> Result<$live, String> {
                match self.as_str() {
                    $($word => Ok(<$live>::$variant),)*
                    _ => Err(format!("`{self}` is not one of {}", [$($word),*].join(", "))),
                }
            }
        }
    )*};
}

/// Declares stored enums: `Stored = Live { Plain, ...; WithData(Form), ... }`.
macro_rules! enums {
    ($($(#[$outer:meta])* $name:ident = $live:ident {
        $($plain:ident),*; $($variant:ident($form:ty)),*
    })*) => {$(
        #[derive(serde::Serialize, serde::Deserialize)]
        $(#[$outer])*
        pub enum $name { $($plain,)* $($variant($form)),* }

        impl Form<$live> for $name {
            fn of(live: &$live) -> Self {
                match live {
                    $($live::$plain => Self::$plain,)*
                    $($live::$variant(data) => Self::$variant(Form::of(data)),)*
                }
            }

            fn live(self) -> Result<$live, String> {
                match self {
                    $(Self::$plain => Ok($live::$plain),)*
                    $(Self::$variant(data) => data.live().map($live::$variant),)*
                }
            }
        }
    )*};
}

pub(super) use {enums, structs, words};

macro_rules! as_they_are {
    ($($type:ty),*) => {$(
        impl Form<Self> for $type {
            fn of(live: &Self) -> Self { live.to_owned() }
            fn live(self) -> Result<Self, String> { Ok(self) }
        }
    )*};
}

// No name of ours is in these. A `List` is an array of the standard library's ranges.
as_they_are!(bool, u8, u32, u64, usize, f64, String, PathBuf, Duration, List);
as_they_are!(
    [u64; 3],
    (u64, u64),
    (String, String),
    (u64, f64),
    BTreeSet<u64>,
    BTreeSet<String>,
    SmallVec<[u64; 2]>
);

macro_rules! as_text {
    ($($type:ty),*) => {$(
        impl Form<$type> for String {
            fn of(live: &$type) -> Self { live.to_string() }
            fn live(self) -> Result<$type, String> {
                self.parse().map_err(|error| format!("`{self}`: {error}"))
            }
        }
    )*};
}

// These are a driver's own names, and the text of two flags.
as_text!(FillCall, Shard, Skip);

/// The form of a field that is not stored, and has its default when it is read.
impl<L: Default> Form<L> for () {
    fn of(_: &L) {}

    fn live(self) -> Result<L, String> {
        Ok(L::default())
    }
}

impl<L, F: Form<L>> Form<Option<L>> for Option<F> {
    fn of(live: &Option<L>) -> Self {
        live.as_ref().map(F::of)
    }

    fn live(self) -> Result<Option<L>, String> {
        self.map(F::live).transpose()
    }
}

impl<L, F: Form<L>> Form<Box<L>> for Box<F> {
    fn of(live: &Box<L>) -> Self {
        F::of(live).into()
    }

    fn live(self) -> Result<Box<L>, String> {
        F::live(*self).map(Box::new)
    }
}

impl<L, F: Form<L>> Form<Vec<L>> for Vec<F> {
    fn of(live: &Vec<L>) -> Self {
        live.iter().map(F::of).collect()
    }

    fn live(self) -> Result<Vec<L>, String> {
        self.into_iter().map(F::live).collect()
    }
}

/// A JSON object.
pub type Map<F> = BTreeMap<String, F>;

impl<K: Ord, L, F: Form<L>> Form<BTreeMap<K, L>> for Map<F>
where
    String: Form<K>,
{
    fn of(live: &BTreeMap<K, L>) -> Self {
        live.iter().map(|(key, value)| (String::of(key), F::of(value))).collect()
    }

    fn live(self) -> Result<BTreeMap<K, L>, String> {
        self.into_iter().map(|(key, value)| Ok((key.live()?, value.live()?))).collect()
    }
}
