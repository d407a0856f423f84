//! Learns whether lavapipe has cut a shader's loops short, which it does silently.
//!
//! Its compiler gives all the loops of a subgroup one budget of steps. Once that is spent, every loop
//! ends after a step or two. So a loop of a few more, after the shader's own work, shows it.

use rspirv::binary::Assemble;
use rspirv::dr::{self, Builder, Operand};
use rspirv::spirv::{Decoration, FunctionControl, LoopControl, SelectionControl, StorageClass};

use crate::model::outcome::{Limit, Outcome};

const STEPS: u64 = 65535;
const OWN_STEPS: u8 = 9;

/// What the added buffer holds before a launch: the steps of the added loop, and a flag.
pub const UNSET: [u8; 8] = [OWN_STEPS, 0, 0, 0, 0, 0, 0, 0];

pub fn refusal() -> Outcome {
    let name = "the steps after which this lavapipe ends a shader's loops".into();
    let mut outcome = Outcome::refused(STEPS + 1, Limit { name, value: STEPS, kernel_wg: false });
    outcome.trouble.get_or_insert_default().detail = format!(
        "this lavapipe ends a shader's loops after {STEPS} steps in all, and the case needs more"
    );
    outcome
}

/// The module with that loop after its entry point. It sets the flag in the buffer at `binding`.
pub fn watched(words: &[u32], entry: &str, binding: u32) -> Result<Vec<u32>, String> {
    let module = dr::load_words(words).map_err(|error| error.to_string())?;
    let place = super::reflect::entry_point(&module, entry).expect("the shader has been read");
    let (own, version) = (
        module.entry_points[place].operands[1].unwrap_id_ref(),
        module.header.as_ref().map(|it| it.version()),
    );
    let mut builder = Builder::new_from_module(module);
    let (function, buffer) = wrap(&mut builder, own, binding).map_err(|error| error.to_string())?;
    // Storage buffers came with SPIR-V 1.3, and from 1.4 on an entry point lists them.
    let (major, minor) = version.unwrap_or_default().max((1, 3));
    builder.set_version(major, minor);
    let mut module = builder.module();
    let entry = &mut module.entry_points[place].operands;
    entry[1] = Operand::IdRef(function);
    entry.extend((minor >= 4).then_some(Operand::IdRef(buffer)));
    for mode in module.execution_modes.iter_mut().filter(|it| it.operands[0] == Operand::IdRef(own))
    {
        mode.operands[0] = Operand::IdRef(function);
    }
    Ok(module.assemble())
}

/// Adds the buffer, and a function that calls `own` and then loops. Gives the ids of both.
fn wrap(b: &mut Builder, own: u32, binding: u32) -> Result<(u32, u32), dr::Error> {
    let (void, truth, word) = (b.type_void(), b.type_bool(), b.type_int(32, 0));
    let last_mark = (1..=OWN_STEPS.into()).fold(0, |mark, step: u32| 3 * mark + step);
    let [zero, one, three, last_mark] =
        [0, 1, 3, last_mark].map(|value| b.constant_bit32(word, value));
    let [block, start, head, body, after, cut, end, next_step, next_mark] =
        [(); 9].map(|()| b.id());
    b.type_struct_id(Some(block), [word, word]);
    b.decorate(block, Decoration::Block, []);
    for member in 0..2 {
        b.member_decorate(block, member, Decoration::Offset, [Operand::LiteralBit32(4 * member)]);
    }
    let [to_block, to_word] =
        [block, word].map(|it| b.type_pointer(None, StorageClass::StorageBuffer, it));
    let buffer = b.variable(to_block, None, StorageClass::StorageBuffer, None);
    b.decorate(buffer, Decoration::DescriptorSet, [Operand::LiteralBit32(0)]);
    b.decorate(buffer, Decoration::Binding, [Operand::LiteralBit32(binding)]);

    let signature = b.type_function(void, []);
    let function = b.begin_function(void, None, FunctionControl::NONE, signature)?;
    b.begin_block(Some(start))?;
    b.function_call(void, None, own, [])?;
    let steps = b.access_chain(to_word, None, buffer, [zero])?;
    let steps = b.load(word, None, steps, None, [])?;
    b.branch(head)?;

    b.begin_block(Some(head))?;
    let step = b.phi(word, None, [(zero, start), (next_step, body)])?;
    let mark = b.phi(word, None, [(zero, start), (next_mark, body)])?;
    b.loop_merge(after, body, LoopControl::DONT_UNROLL, [])?;
    b.branch(body)?;

    // A compiler could work out the last step from the bound, but not the last mark.
    b.begin_block(Some(body))?;
    b.i_add(word, Some(next_step), step, one)?;
    let tripled = b.i_mul(word, None, mark, three)?;
    b.i_add(word, Some(next_mark), tripled, next_step)?;
    let goes_on = b.u_less_than(truth, None, next_step, steps)?;
    b.branch_conditional(goes_on, head, after, [])?;

    b.begin_block(Some(after))?;
    let is_cut = b.i_not_equal(truth, None, next_mark, last_mark)?;
    b.selection_merge(end, SelectionControl::NONE)?;
    b.branch_conditional(is_cut, cut, end, [])?;
    b.begin_block(Some(cut))?;
    let flag = b.access_chain(to_word, None, buffer, [one])?;
    b.store(flag, one, None, [])?;
    b.branch(end)?;
    b.begin_block(Some(end))?;
    b.ret()?;
    b.end_function()?;
    Ok((function, buffer))
}
