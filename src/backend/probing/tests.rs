//! The probes' kernels on PoCL, in the shapes that a CPU and a GPU get.

use super::*;
use crate::backend::cuda::compile_cuda;
use crate::backend::list;
use crate::model::trial::FillCall;

#[test]
fn a_fill_that_is_one_byte_short_or_long_shows_in_either_shape() {
    let devices = list(Api::OpenCl).0;
    let pocl = devices.iter().find(|device| device.id.starts_with("pocl")).expect("PoCL");
    for kind in [DeviceKind::Cpu, DeviceKind::Gpu] {
        let mut handle = open_probe_device(&Device { kind, ..pocl.clone() }).unwrap();
        let (call, memory) = (FillCall::FillBuffer, Kind::Buffer);
        let meant =
            Fill { call, memory, size: 200_002, pattern: 1, offset: 3, zero: false, tight: false };
        handle.push(meant.room(), memory).unwrap();
        let mut damage = |meant: Fill, made: Fill| {
            let content = BlockContent { background: 0x5a5a, slope: 77, fill: Some(meant) };
            handle.write_words(0, 0..meant.room(), &content).unwrap();
            handle.fill(0, &made).unwrap();
            let damage = handle.verify(0, meant.room(), &content).unwrap();
            damage.map(|damage| (damage.filled, damage.first, damage.words))
        };
        assert_eq!(damage(meant, meant), None);
        assert_eq!(damage(meant, Fill { size: 200_001, ..meant }), Some((true, 200_004, 1)));
        assert_eq!(damage(meant, Fill { size: 200_003, ..meant }), Some((false, 200_005, 1)));
        assert_eq!(damage(meant, Fill { offset: 2, ..meant }), Some((false, 2, 1)));
        let wide = Fill { size: 1280, pattern: 128, offset: 128, ..meant };
        assert_eq!(damage(wide, wide), None);
        assert_eq!(damage(wide, Fill { pattern: 64, ..wide }), Some((true, 192, 80)));
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn the_kernels_compile_as_cuda() {
    for kernel in &kernels(Api::Cuda) {
        assert_eq!(compile_cuda(kernel), Ok(()));
    }
}
