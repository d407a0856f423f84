#include <thrust/count.h>
#include <thrust/device_ptr.h>
#include <thrust/extrema.h>
#include <thrust/reduce.h>
#include <thrust/remove.h>
#include <thrust/version.h>
#include "foldfuzz.hpp"

using foldfuzz::Op;

struct Thrust {
    template <Op op, class T> static auto reduce(const foldfuzz::Call<T> &call) {
        foldfuzz::OnDevice<T> x(call, call.x);
        thrust::device_ptr<T> first(x.at), last = first + call.size;
        if constexpr (op == Op::argmin) return thrust::min_element(first, last) - first;
        else if constexpr (op == Op::argmax) return thrust::max_element(first, last) - first;
        else if constexpr (op == Op::sum) return thrust::reduce(first, last);
        else if constexpr (op != Op::count) return thrust::reduce(first, last, foldfuzz::identity<op, T>(), foldfuzz::Combine<op>());
        else if (call.params.at("remove")) return std::int64_t(thrust::remove(first, last, T(0)) - first);
        else return std::int64_t(call.size - thrust::count(first, last, T(0)));
    }
};

int main() {
    using Types = foldfuzz::Types<float, int, std::uint8_t>;
    const std::string words = "formulas=yes" + foldfuzz::version("Thrust", THRUST_MAJOR_VERSION, THRUST_MINOR_VERSION, THRUST_SUBMINOR_VERSION);
    return foldfuzz::serve<Thrust, Types, Op::sum, Op::max, Op::argmin, Op::argmax, Op::count>(words.c_str());
}
