//! Turns a kernel of any of Vulkan's languages into a module that is ready for a driver.

use rspirv::spirv::Capability;

use super::reflect::Reader;
use super::{fit, glsl, wgsl};
use crate::backend::runtime::Unbuilt;
use crate::model::element::Bits;
use crate::model::language::Language;
use crate::model::plan::Kernel;
use crate::model::shader::{self, Interface};

/// The value that a specialisation constant is given.
pub struct Specialised {
    pub number: u32,
    pub bytes: u64,
    pub bits: Bits,
}

pub struct Shader {
    pub words: Vec<u32>,
    pub entry: String,
    pub interface: Interface,
    pub specialisation: Vec<Specialised>,
    pub capabilities: Vec<Capability>,
    /// The local size.
    pub block: [u64; 3],
    pub shared_bytes: u64,
    /// Whether it reads how many subgroups there are, and which is its own.
    pub counts_subgroups: bool,
    pub numbers_subgroups: bool,
}

/// What a kernel's constants have no part in. WGSL is compiled only once they are known.
pub fn precompile(kernel: &Kernel, lines: bool) -> Result<Vec<u32>, Unbuilt> {
    match kernel.language {
        Language::Glsl => glsl::compile(kernel, lines),
        Language::Wgsl => Ok(Vec::new()),
        _ => Ok(shader::words_of(&kernel.source)),
    }
}

impl Shader {
    /// With `lines`, it is made for a sanitizer.
    pub fn of(kernel: &Kernel, lines: bool) -> Result<Self, Unbuilt> {
        Self::specialise(kernel, precompile(kernel, lines)?, lines, false)
    }

    /// What a kernel takes, whether or not it has been given its constants.
    pub fn interface(kernel: &Kernel) -> Result<Interface, Unbuilt> {
        Ok(Self::specialise(kernel, precompile(kernel, false)?, false, true)?.interface)
    }

    /// `words` are what [`precompile`] gave.
    pub fn specialise(
        kernel: &Kernel,
        words: Vec<u32>,
        lines: bool,
        is_draft: bool,
    ) -> Result<Self, Unbuilt> {
        if kernel.language == Language::Wgsl {
            let wgsl::Compiled { words, unchecked, constants } =
                wgsl::compile(kernel, lines, is_draft)?;
            let mut shader = Reader::read(unchecked, &kernel.name, &[])?;
            (shader.words, shader.interface.constants) = (words, constants);
            return Ok(shader);
        }
        let entry = if kernel.language == Language::Glsl { "main" } else { &kernel.name };
        let shader = Reader::read(words, entry, &kernel.constants)?;
        if !is_draft {
            fit::check_constants(&shader.interface.constants, &kernel.constants)
                .map_err(Unbuilt::Misdescribed)?;
        }
        Ok(shader)
    }
}
