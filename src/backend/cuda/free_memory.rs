//! Reads how much of a card's memory is free.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use cust::CudaFlags;
use cust::context::Context;
use cust::device::{Device as CudaDevice, DeviceAttribute as Attribute};

use super::driver::attribute;

pub fn free_bytes() -> Option<u64> {
    cust::memory::mem_get_info().ok().map(|(free, _)| free as u64)
}

/// Reads a card's free memory from a thread of its own, so that OpenCL's has no CUDA context.
pub struct FreeMemory {
    ask: Sender<()>,
    answers: Receiver<Option<u64>>,
}

impl FreeMemory {
    /// For the one card that has this name and PCI bus.
    pub fn open(name: &str, bus: u64) -> Option<Self> {
        let ((ask, questions), (answer, answers)) = (mpsc::channel(), mpsc::channel());
        let name = name.to_owned();
        thread::spawn(move || {
            cust::init(CudaFlags::empty()).ok()?;
            let all = (0..CudaDevice::num_devices().ok()?).flat_map(CudaDevice::get_device);
            let same = all.filter(|&device| {
                device.name().is_ok_and(|other| other == name)
                    && attribute(device, Attribute::PciBusId).is_ok_and(|other| other == bus)
            });
            let _context = Context::new(itertools::Itertools::exactly_one(same).ok()?).ok()?;
            questions.iter().try_for_each(|()| answer.send(free_bytes()).ok())
        });
        Some(Self { ask, answers }).filter(|reader| reader.free_bytes().is_some())
    }

    pub fn free_bytes(&self) -> Option<u64> {
        self.ask.send(()).ok()?;
        self.answers.recv().ok()?
    }
}
