//! Tells from a table's headers which columns hold which dimension, and which look as if they held one.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use crate::model::shape::Dim;

/// A dimension's headers, as `simplify` leaves them. The second list counts only where the table has
/// none of the first, since beside those they usually mean something else.
fn spellings(dim: Dim) -> [&'static str; 2] {
    match dim {
        Dim::Size => [
            "size sizes n elements element elems inputsize problemsize arraysize datasize vectorsize \
             cols col columns column rowsize rowlength rowlen hidden hiddensize hiddendim",
            "length len count items globalsize",
        ],
        Dim::Wg => [
            "wg workgroupsize workgroupsizes wgsize wgs groupsize localsize localworksize lws \
             blocksize blockdim blockdimx threadsperblock tpb",
            "workgroup local block threads",
        ],
        Dim::Rows => ["rows row batch batches batchsize segments segment outer outersize", "lines"],
        Dim::Inner => ["inner innersize innerdim", ""],
        Dim::Named(name) => [name, ""],
        Dim::Step => ["step inc incx elementstride", ""],
        Dim::Pitch => ["pitch rowpitch rowstride ld lda leadingdim leadingdimension", ""],
        Dim::Pitch2 => ["pitch2 ldb", ""],
    }
}

/// Alone, these number a row or name a column. With a word such as `num` they are a count.
const SINGULARS: [&str; 5] = ["element", "col", "column", "row", "segment"];

/// A header with one of these words speaks of the input's shape or layout.
const SHAPE_WORDS: &str = "row rows col cols column columns dim dims dimension dimensions shape \
    stride strides pitch offset batch width height depth seq seqlen sequence segment segments \
    channels heads tokens features vocab hidden inner outer axis";

/// So do these when they stand alone.
const SHAPE_LETTERS: &str = "b c d h k m w";

fn has(list: &str, word: &str) -> bool {
    list.split_whitespace().contains(&word)
}

/// A header without a remark in brackets.
fn stem(header: &str) -> &str {
    header.split(['(', '[']).next().unwrap_or_default()
}

/// The letters and digits of that, in lower case.
pub fn simplify(header: &str) -> String {
    stem(header).chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

fn is_listed(list: &str, dim: Dim, header: &str) -> bool {
    let name = simplify(header);
    let prefixes = ["numberof", "noof", "numof", "num", "nr", "nb", "n"];
    let counted =
        prefixes.iter().map(|it| name.strip_prefix(it)).chain([name.strip_suffix("count")]);
    // A count of groups or of threads is no group size.
    let mut counted = counted.flatten().filter(|_| matches!(dim, Dim::Size | Dim::Rows));
    has(list, &name) && !SINGULARS.contains(&&*name) || counted.any(|noun| has(list, noun))
}

/// Whether a header is a name of this dimension.
pub fn names(dim: Dim, header: &str) -> bool {
    spellings(dim).iter().any(|list| is_listed(list, dim, header))
}

/// The columns that hold a dimension. If there are several, they must agree.
pub fn of(dim: Dim, headers: &[&str]) -> Vec<usize> {
    let found = spellings(dim)
        .map(|list| headers.iter().positions(|it| is_listed(list, dim, it)).collect_vec());
    found.into_iter().find(|columns| !columns.is_empty()).unwrap_or_default()
}

/// Whether a header seems to name a dimension, though perhaps none that foldfuzz knows.
pub fn speaks_of_shape(header: &str) -> bool {
    static WORD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("[A-Z]?[a-z]+|[A-Z]+").expect("it is valid"));
    let mut words = WORD.find_iter(stem(header)).map(|word| word.as_str().to_lowercase());
    has(SHAPE_LETTERS, &simplify(header)) || words.any(|word| has(SHAPE_WORDS, &word))
}
