#include <cub/device/device_segmented_reduce.cuh>
#include <cub/version.cuh>
#include <foldfuzz.hpp>
using foldfuzz::Op;

struct Cub {
    template <Op op, class T> static auto reduce(const foldfuzz::Call<T> &call) {
        using Reduce = cub::DeviceSegmentedReduce;
        constexpr bool is_arg = op == Op::argmin || op == Op::argmax;
        foldfuzz::OnDevice<T> x(call, call.x);
        foldfuzz::Cells<std::int64_t> offsets(call.rows + 1, call.offsets);
        foldfuzz::Cells<std::conditional_t<is_arg, cub::KeyValuePair<int, T>, T>> out(call.rows);
        out.poison();
        const std::int64_t *begins = offsets.at, *ends = begins + 1;
        size_t bytes = 0;
        auto run = [&](void *scratch) {
            if constexpr (op == Op::sum) foldfuzz::check(Reduce::Sum(scratch, bytes, x.at, out.at, call.rows, begins, ends));
            if constexpr (op == Op::min) foldfuzz::check(Reduce::Min(scratch, bytes, x.at, out.at, call.rows, begins, ends));
            if constexpr (op == Op::max) foldfuzz::check(Reduce::Max(scratch, bytes, x.at, out.at, call.rows, begins, ends));
            if constexpr (op == Op::argmin) foldfuzz::check(Reduce::ArgMin(scratch, bytes, x.at, out.at, call.rows, begins, ends));
            if constexpr (op == Op::argmax) foldfuzz::check(Reduce::ArgMax(scratch, bytes, x.at, out.at, call.rows, begins, ends));
        };
        run(nullptr);
        foldfuzz::Cells<char> scratch(bytes + !bytes);
        run(scratch.at);
        if constexpr (is_arg) {
            std::vector<std::int64_t> positions;
            for (auto pair : out.read()) positions.push_back(pair.key);
            return positions;
        } else {
            return out.read();
        }
    }
};

int main() {
    using Types = foldfuzz::Types<float, std::int64_t, std::uint8_t>;
    const std::string words = foldfuzz::version("CUB", CUB_MAJOR_VERSION, CUB_MINOR_VERSION, CUB_SUBMINOR_VERSION);
    return foldfuzz::serve<Cub, Types, Op::sum, Op::min, Op::max, Op::argmin, Op::argmax>(words.c_str());
}
