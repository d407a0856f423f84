#include <cub/device/device_reduce.cuh>
#include <cub/version.cuh>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>
#include <foldfuzz.hpp>
using foldfuzz::Op;

struct Cub {
    template <Op op, class T, class In> static auto fold(In in, std::int64_t size) {
        constexpr bool is_arg = op == Op::argmin || op == Op::argmax;
#if CUB_VERSION < 200800
        if (is_arg) throw foldfuzz::Unsupported("the arg variants with 64-bit positions need CUB 2.8");
#endif
        foldfuzz::Cells<T> value(1);
        foldfuzz::Cells<std::int64_t> place(is_arg);
        size_t bytes = 0;
        auto run = [&](void *scratch) {
            if constexpr (op == Op::sum) foldfuzz::check(cub::DeviceReduce::Sum(scratch, bytes, in, value.at, size));
            if constexpr (op == Op::min) foldfuzz::check(cub::DeviceReduce::Min(scratch, bytes, in, value.at, size));
            if constexpr (op == Op::max) foldfuzz::check(cub::DeviceReduce::Max(scratch, bytes, in, value.at, size));
#if CUB_VERSION >= 200800
            if constexpr (op == Op::argmin) foldfuzz::check(cub::DeviceReduce::ArgMin(scratch, bytes, in, value.at, place.at, size));
            if constexpr (op == Op::argmax) foldfuzz::check(cub::DeviceReduce::ArgMax(scratch, bytes, in, value.at, place.at, size));
#endif
        };
        run(nullptr);
        foldfuzz::Cells<char> scratch(bytes + !bytes);
        run(scratch.at);
        if constexpr (is_arg) return place.read()[0];
        else return value.read()[0];
    }

    template <Op op, class T> static auto reduce(const foldfuzz::Call<T> &call) {
        const bool iterator = call.params.at("iterator");
        foldfuzz::OnDevice<T> x(call, call.x, !iterator);
        if (!iterator) return fold<op, T>(x.at, call.size);
        return fold<op, T>(thrust::make_transform_iterator(thrust::counting_iterator<std::int64_t>(0), x.element), call.size);
    }
};

int main() {
    using Types = foldfuzz::Types<float, std::int64_t, std::uint8_t>;
    const std::string words = "formulas=yes" + foldfuzz::version("CUB", CUB_MAJOR_VERSION, CUB_MINOR_VERSION, CUB_SUBMINOR_VERSION);
    return foldfuzz::serve<Cub, Types, Op::sum, Op::min, Op::max, Op::argmin, Op::argmax>(words.c_str());
}
