//! Resolves the declarations of a kernel's parameters to the types that foldfuzz can pass.

use std::collections::HashMap;

use itertools::Itertools;

use super::parse::{Declaration, Definition, Unit};
use crate::model::api::Api;
use crate::model::element::{Element, Scalar};

/// Typedefs and structs may refer to one another, even in a circle.
const MAX_DEPTH: usize = 16;

/// As many values as a target file's struct may have.
const MAX_FIELDS: u64 = 512;

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    /// `of` is `None` for `void` and for what is no number.
    Global {
        of: Option<Element>,
        constant: bool,
    },
    /// A buffer whose length the shader asks for.
    Measured(Option<Element>),
    /// A buffer that holds just these scalars.
    Table(Vec<Scalar>),
    /// A binding that the shader does not use.
    Unused,
    Local(Option<Element>),
    Scalar(Scalar),
    /// A struct or a vector that is passed by value, as its scalars.
    Fields(Vec<Scalar>),
}

#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: String,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub struct Signature {
    pub parameters: Vec<Parameter>,
    /// Whether the launch must size dynamic shared memory.
    pub shares: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Unresolved {
    #[error(
        "the type `{0}` is not defined in the source; give it with -D {0}=TYPE, or its header with -I"
    )]
    Unknown(String),
    #[error(
        "`{0}` is a pointer within a struct or behind another, or a long array, which a target file cannot pass"
    )]
    Unfit(String),
}

/// A number or a vector that the language or its standard headers name.
fn built_in(name: &str, api: Api) -> Option<Element> {
    let name = name.rsplit("::").next()?.trim_start_matches("atomic_").trim_start_matches("__");
    let mut words = name.split(' ').collect_vec();
    if words.len() > 1 {
        words.retain(|word| !["int", "signed"].contains(word));
    }
    let name = match words.join(" ").as_str() {
        "" => "int".into(),
        "ptrdiff_t" | "ssize_t" | "intptr_t" => "long".into(),
        "uintptr_t" => "ulong".into(),
        name => name.replace("longlong", "long").replace("nv_bfloat16", "bf16_"),
    };
    if let Some(scalar) = name.strip_suffix("_t").and_then(|stem| stem.parse::<Scalar>().ok()) {
        return Some(scalar.into());
    }
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let lanes = if stem == name { 1 } else { name[stem.len()..].parse().ok()? };
    let scalar = stem.trim_end_matches('_').parse().ok().filter(|_| stem == stem.to_lowercase())?;
    let padded = lanes == 3 && api.dialect().pads_three;
    [1, 2, 3, 4, 8, 16].contains(&lanes).then_some(Element { scalar, lanes, padded })
}

struct Resolver<'a> {
    unit: &'a Unit,
    api: Api,
    /// The arguments of the kernel's template, by name.
    bound: HashMap<&'a str, &'a str>,
}

impl Resolver<'_> {
    /// The declaration with no typedef or template parameter left in it.
    fn expand(&self, declaration: &Declaration) -> Declaration {
        let mut plain = declaration.clone();
        for _ in 0..MAX_DEPTH {
            let short = plain.base.rsplit("::").next().unwrap_or_default();
            if let Some(argument) = self.bound.get(short) {
                plain.base = argument.to_string();
            } else if let Some(alias) = self.unit.aliases.get(short) {
                plain.pointers += alias.pointers;
                plain.array =
                    plain.array.into_iter().chain(alias.array).reduce(u64::saturating_mul);
                plain.constant |= alias.constant;
                plain.local |= alias.local;
                plain.base = alias.base.clone();
            }
        }
        plain
    }

    /// The scalars of a value, in order.
    fn scalars(&self, declaration: &Declaration, depth: usize) -> Result<Vec<Scalar>, Unresolved> {
        let Declaration { name, base, pointers, array, .. } = self.expand(declaration);
        let stem = base.split('<').next().and_then(|path| path.rsplit("::").next());
        let fields = self.unit.structs.get(stem.unwrap_or_default());
        let one = match (built_in(&base, self.api), fields) {
            _ if pointers > 0 || depth > MAX_DEPTH => return Err(Unresolved::Unfit(name)),
            (Some(element), _) => vec![element.scalar; element.slots() as usize],
            (_, Some(fields)) => {
                fields.iter().map(|it| self.scalars(it, depth + 1)).flatten_ok().try_collect()?
            }
            _ => return Err(Unresolved::Unknown(base)),
        };
        match array.unwrap_or(1).saturating_mul(one.len() as u64) {
            // An empty struct, such as a functor, takes one byte.
            0 if array.is_none() => Ok(vec![Scalar::U8]),
            1..=MAX_FIELDS => Ok(one.repeat(array.unwrap_or(1) as usize)),
            _ => Err(Unresolved::Unfit(name)),
        }
    }

    fn kind(&self, declaration: &Declaration) -> Result<Kind, Unresolved> {
        let plain = self.expand(declaration);
        let of = built_in(&plain.base, self.api);
        Ok(match plain.pointers + usize::from(plain.array.is_some()) {
            0 => match self.scalars(&plain, 0)?[..] {
                [scalar] => Kind::Scalar(scalar),
                ref scalars => Kind::Fields(scalars.into()),
            },
            1 if plain.local => Kind::Local(of),
            1 => Kind::Global { of, constant: plain.constant },
            _ => return Err(Unresolved::Unfit(plain.name)),
        })
    }
}

impl Signature {
    /// The signature of a kernel whose template has these `arguments`.
    pub fn of(
        unit: &Unit,
        api: Api,
        kernel: &Definition,
        arguments: &[String],
    ) -> Result<Self, Unresolved> {
        let bound = kernel.template.iter().enumerate().filter_map(|(at, parameter)| {
            let argument = arguments.get(at).or(parameter.default.as_ref())?;
            Some((parameter.name.as_str(), argument.as_str()))
        });
        let resolver = Resolver { unit, api, bound: bound.collect() };
        let parameter = |declaration: &Declaration| {
            Ok(Parameter { name: declaration.name.clone(), kind: resolver.kind(declaration)? })
        };
        Ok(Self {
            parameters: kernel.parameters.iter().map(parameter).try_collect()?,
            shares: !api.dialect().local_arguments && (kernel.shares || unit.shares),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kinds(source: &str, api: Api, arguments: &[String]) -> Result<Vec<Kind>, Unresolved> {
        let unit = Unit::read(source, api, &[]).unwrap();
        let signature = Signature::of(&unit, api, &unit.kernels[0], arguments)?;
        Ok(signature.parameters.into_iter().map(|parameter| parameter.kind).collect())
    }

    #[test]
    fn typedefs_structs_and_address_spaces_are_resolved() {
        let source = "typedef float real; typedef struct { ulong dims[2]; real scale; } Info;
            __kernel __attribute__((reqd_work_group_size(64, 1, 1)))
            void k(__global const real *restrict x, local int4 s[], Info info, unsigned int n) {}";
        let expected = [
            Kind::Global { of: Some(Scalar::F32.into()), constant: true },
            Kind::Local("i32x4".parse().ok()),
            Kind::Fields(vec![Scalar::U64, Scalar::U64, Scalar::F32]),
            Kind::Scalar(Scalar::U32),
        ];
        assert_eq!(kinds(source, Api::OpenCl, &[]).unwrap(), expected);
    }

    #[test]
    fn a_template_takes_its_arguments_and_its_defaults() {
        let source = "template <class T, typename I = int64_t> static __global__ void
            __launch_bounds__(256) k(T *x, I n) {}\nint main() { k<float><<<1, 1>>>(0, 0); }";
        let pointer = Kind::Global { of: Some(Scalar::Bf16.into()), constant: false };
        let found = kinds(source, Api::Cuda, &["__nv_bfloat16".into()]).unwrap();
        assert_eq!(found, [pointer, Kind::Scalar(Scalar::I64)]);
    }

    #[test]
    fn a_struct_that_holds_itself_or_a_pointer_is_refused() {
        for fields in ["struct S next;", "float *data;"] {
            let source = format!("struct S {{ {fields} }}; __global__ void k(S s) {{}}");
            assert!(matches!(kinds(&source, Api::Cuda, &[]), Err(Unresolved::Unfit(_))));
        }
    }
}
