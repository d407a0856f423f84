#include <cub/device/device_scan.cuh>
#include <cub/version.cuh>
#include <foldfuzz.hpp>
using foldfuzz::Op;

struct Cub {
    template <Op op, class T> static std::vector<T> reduce(const foldfuzz::Call<T> &call) {
        foldfuzz::OnDevice<T> x(call, call.x);
        foldfuzz::Cells<T> out(call.size);
        out.poison();
        const std::int64_t size = call.size;
        size_t bytes = 0;
        auto run = [&](void *scratch) {
#ifdef EXCLUSIVE
            foldfuzz::check(cub::DeviceScan::ExclusiveScan(scratch, bytes, x.at, out.at, foldfuzz::Combine<op>(), call.start, size));
#else
            if constexpr (op == Op::sum) foldfuzz::check(cub::DeviceScan::InclusiveSum(scratch, bytes, x.at, out.at, size));
            else foldfuzz::check(cub::DeviceScan::InclusiveScan(scratch, bytes, x.at, out.at, foldfuzz::Combine<op>(), size));
#endif
        };
        run(nullptr);
        foldfuzz::Cells<char> scratch(bytes + !bytes);
        run(scratch.at);
        return out.read();
    }
};

int main() {
    const std::string words = foldfuzz::version("CUB", CUB_MAJOR_VERSION, CUB_MINOR_VERSION, CUB_SUBMINOR_VERSION);
    return foldfuzz::serve<Cub, foldfuzz::Types<float, std::int64_t, std::uint8_t>, Op::sum, Op::max, Op::bit_xor>(words.c_str());
}
