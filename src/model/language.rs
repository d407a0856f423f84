//! The languages of kernels, and how each spells types and constants.

use std::path::Path;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::api::Api;
use super::element::{Bits, Element, Scalar};
use super::operator::Fold;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, VariantArray, Serialize, Deserialize)]
pub enum Language {
    OpenCl,
    Cuda,
    Glsl,
    Wgsl,
    /// Its source is the module's words, in hexadecimal.
    SpirV,
}

/// The starts of the names of CUDA's narrow floats, and their headers.
pub const CUDA_FLOAT_HEADERS: [(&str, &str); 3] =
    [("__half", "cuda_fp16.h"), ("__nv_bfloat16", "cuda_bf16.h"), ("__nv_fp8", "cuda_fp8.h")];

fn opencl_type(scalar: Scalar) -> &'static str {
    match scalar {
        Scalar::I8 => "char",
        Scalar::U8 | Scalar::Bool | Scalar::F8E4M3 | Scalar::F8E5M2 => "uchar",
        Scalar::I16 => "short",
        Scalar::U16 | Scalar::Bf16 => "ushort",
        Scalar::I32 => "int",
        Scalar::U32 => "uint",
        Scalar::I64 => "long",
        Scalar::U64 => "ulong",
        Scalar::F16 => "half",
        Scalar::F32 => "float",
        Scalar::F64 => "double",
    }
}

fn cuda_type(scalar: Scalar) -> &'static str {
    match scalar {
        Scalar::I8 => "signed char",
        Scalar::U8 => "unsigned char",
        Scalar::U16 => "unsigned short",
        Scalar::U32 => "unsigned",
        Scalar::I64 => "long long",
        Scalar::U64 => "unsigned long long",
        Scalar::F16 => "__half",
        Scalar::Bf16 => "__nv_bfloat16",
        Scalar::F8E4M3 => "__nv_fp8_e4m3",
        Scalar::F8E5M2 => "__nv_fp8_e5m2",
        Scalar::Bool => "bool",
        Scalar::I16 | Scalar::I32 | Scalar::F32 | Scalar::F64 => opencl_type(scalar),
    }
}

/// The names in GLSL, at the start of GLSL's vectors, and in WGSL.
fn shader_types(scalar: Scalar) -> [&'static str; 3] {
    match scalar {
        Scalar::I8 => ["int8_t", "i8", "i8"],
        Scalar::U8 | Scalar::Bool | Scalar::F8E4M3 | Scalar::F8E5M2 => ["uint8_t", "u8", "u8"],
        Scalar::I16 => ["int16_t", "i16", "i16"],
        Scalar::U16 | Scalar::Bf16 => ["uint16_t", "u16", "u16"],
        Scalar::I32 => ["int", "i", "i32"],
        Scalar::U32 => ["uint", "u", "u32"],
        Scalar::I64 => ["int64_t", "i64", "i64"],
        Scalar::U64 => ["uint64_t", "u64", "u64"],
        Scalar::F16 => ["float16_t", "f16", "f16"],
        Scalar::F32 => ["float", "", "f32"],
        Scalar::F64 => ["double", "d", "f64"],
    }
}

impl Language {
    /// The extensions of its files, the usual one first.
    pub fn extensions(self) -> &'static [&'static str] {
        match self {
            Self::OpenCl => &["cl"],
            Self::Cuda => &["cu", "cuh"],
            Self::Glsl => &["comp", "glsl"],
            Self::Wgsl => &["wgsl"],
            Self::SpirV => &["spv"],
        }
    }

    pub fn api(self) -> Api {
        let speaks = |api: &&Api| api.dialect().languages.contains(&self);
        *Api::VARIANTS.iter().find(speaks).expect("each language has an interface")
    }

    /// The one that a file's extension stands for.
    pub fn of_file(file: impl AsRef<Path>) -> Option<Self> {
        let extension = file.as_ref().extension()?;
        let claims =
            |it: &Self| it.extensions().iter().any(|it| extension.eq_ignore_ascii_case(it));
        Self::VARIANTS.iter().copied().find(claims)
    }

    /// That of some kernel files. OpenCL sources go by many extensions, so it has those that no other claims.
    pub fn of_sources(files: &[impl AsRef<Path>]) -> Self {
        let mut known = files.iter().filter_map(Self::of_file);
        known.find(|&it| it != Self::OpenCl).unwrap_or(Self::OpenCl)
    }

    /// Whether a program can be expected to keep an infinity. WGSL cannot even spell one.
    pub fn has_infinities(self) -> bool {
        self != Self::Wgsl
    }

    pub fn scalar(self, scalar: Scalar) -> &'static str {
        match self {
            Self::OpenCl => opencl_type(scalar),
            Self::Cuda => cuda_type(scalar),
            Self::Glsl | Self::SpirV => shader_types(scalar)[0],
            Self::Wgsl => shader_types(scalar)[2],
        }
    }

    pub fn vector(self, scalar: Scalar, lanes: u64) -> String {
        match self {
            Self::OpenCl | Self::Cuda => format!("{}{lanes}", opencl_type(scalar)),
            Self::Glsl | Self::SpirV => format!("{}vec{lanes}", shader_types(scalar)[1]),
            Self::Wgsl => format!("vec{lanes}<{}>", self.scalar(scalar)),
        }
    }

    /// Where there is no packed 3-vector, that is named by its component.
    pub fn element(self, element: Element) -> String {
        match (element.slots(), self.api().dialect().pads_three) {
            (1, _) | (3, true) => self.scalar(element.scalar).into(),
            (_, true) => self.vector(element.scalar, element.lanes.into()),
            (slots, false) => self.vector(element.scalar, slots),
        }
    }

    /// A constant that needs no header and holds no space.
    pub fn literal(self, scalar: Scalar, bits: Bits) -> String {
        let (infinity, double, long) = match self {
            Self::OpenCl => ("INFINITY", "", "L"),
            Self::Cuda => ("__int_as_float(0x7f800000)", "", "LL"),
            Self::Glsl | Self::SpirV => ("1.0/0.0", "lf", ""),
            Self::Wgsl => ("bitcast<f32>(0x7f800000u)", "lf", ""),
        };
        let cast = if self.api().dialect().binds_buffers { self.scalar(scalar) } else { "" };
        if scalar.is_float() {
            return match scalar.float(bits) {
                value if value.is_infinite() => {
                    format!("{cast}({}{infinity})", if value < 0.0 { "-" } else { "" })
                }
                value if scalar == Scalar::F64 => format!("{cast}({value:?}{double})"),
                value => format!("{cast}({:?}f)", value as f32),
            };
        }
        let is_marked = !scalar.is_signed() && scalar.bytes() >= 4;
        let unsigned = if is_marked { "U" } else { "" };
        let long = if scalar.bytes() == 8 { long } else { "" };
        match scalar.integer(bits) {
            value if self == Self::Wgsl && scalar == Scalar::U64 => format!("{value}lu"),
            // GLSL reads a macro's 64-bit literals before the extension that allows them.
            _ if self == Self::Glsl && scalar.bytes() == 8 => {
                format!("{cast}(uint64_t({}U)<<32|{}U)", bits >> 32, bits as u32)
            }
            // The most negative integer has no literal.
            value if value < 0 => format!("{cast}({}{long}-1)", value + 1),
            value if self == Self::Wgsl => format!("{cast}({value})"),
            value if cast.is_empty() || scalar.bytes() >= 4 => format!("{value}{unsigned}{long}"),
            value => format!("{cast}({value})"),
        }
    }

    /// An expression that joins the partial results `a` and `b`.
    pub fn combine(self, fold: Fold, scalar: Scalar) -> String {
        let in_c = fold.in_c(scalar, ["a", "b"], |bits| self.literal(scalar, bits));
        match self {
            Self::OpenCl | Self::Cuda => in_c,
            _ if fold.direction().is_some() => format!("{fold}(a,b)"),
            _ => format!("{}{in_c}", self.scalar(scalar)),
        }
    }

    /// A whole source, with what its compiler wants first moved there. `entry` is the kernel's name.
    pub fn arrange(self, source: String, entry: &str) -> String {
        if self != Self::Glsl {
            return source;
        }
        let is_version = |line: &str| {
            let directive = line.trim_start().strip_prefix('#');
            directive.is_some_and(|it| it.trim_start().starts_with("version"))
        };
        let version = source.lines().find(|it| is_version(it)).unwrap_or("#version 450");
        let version = version.split("/*").next().unwrap_or_default();
        let rest = source.lines().map(|line| if is_version(line) { "" } else { line }).join("\n");
        // GLSL starts only `main`, so any other kernel is called from one.
        match entry {
            "main" => format!("{version}\n{rest}\n"),
            _ => format!(
                "{version}\n#define main unused_main\n{rest}\n#undef main\n#line 1 \"kernel\"\nvoid main() {{ {entry}(); }}\n"
            ),
        }
    }
}
