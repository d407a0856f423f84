#include <cub/block/block_reduce.cuh>
#include <numeric>
#include <cub/version.cuh>
#include <foldfuzz.hpp>
using foldfuzz::Op;

template <Op op, class T, int wg, cub::BlockReduceAlgorithm algorithm>
__global__ void fold_blocks(const T *x, T *partials, size_t size) {
    using Block = cub::BlockReduce<T, wg, algorithm>;
    __shared__ typename Block::TempStorage scratch;
    const size_t first = size_t(blockIdx.x) * wg;
    const int valid = size - first < wg ? int(size - first) : wg;
    // A lane past the end holds a value that changes the result, unless BlockReduce leaves it out.
    T value = threadIdx.x < valid ? x[first + threadIdx.x] : T(101);
    if constexpr (op == Op::sum) value = valid == wg ? Block(scratch).Sum(value) : Block(scratch).Sum(value, valid);
    else value = Block(scratch).Reduce(value, foldfuzz::Combine<op>(), valid);
    if (threadIdx.x == 0) partials[blockIdx.x] = value;
}

struct CubBlock {
    template <Op op, class T, int... wgs> static auto kernel(size_t wg, long long algorithm) {
        void (*chosen)(const T *, T *, size_t) = nullptr;
        ((chosen = wg != wgs    ? chosen
                   : algorithm == 0 ? &fold_blocks<op, T, wgs, cub::BLOCK_REDUCE_WARP_REDUCTIONS>
                   : algorithm == 1 ? &fold_blocks<op, T, wgs, cub::BLOCK_REDUCE_RAKING>
                                    : &fold_blocks<op, T, wgs, cub::BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY>), ...);
        if (!chosen) throw foldfuzz::Unsupported("the adapter was not built for this block size");
        return chosen;
    }

    template <Op op, class T> static T reduce(const foldfuzz::Call<T> &call) {
        auto fold = kernel<op, T, 7, 32, 33, 96, 250, 256, 1024>(call.wg, call.params.at("algorithm"));
        foldfuzz::OnDevice<T> x(call, call.x);
        foldfuzz::Cells<T> partials((call.size + call.wg - 1) / call.wg);
        fold<<<unsigned(partials.count), unsigned(call.wg)>>>(x.at, partials.at, call.size);
        auto results = partials.read();
        return std::accumulate(results.begin(), results.end(), foldfuzz::identity<op, T>(), foldfuzz::Combine<op>());
    }
};

int main() {
    const std::string words = "wg=yes formulas=yes max_size=100000000" + foldfuzz::version("CUB", CUB_MAJOR_VERSION, CUB_MINOR_VERSION, CUB_SUBMINOR_VERSION);
    return foldfuzz::serve<CubBlock, foldfuzz::Types<float, std::int64_t>, Op::sum, Op::max>(words.c_str());
}
