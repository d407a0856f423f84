#define CL_TARGET_OPENCL_VERSION 120
#include <boost/compute/algorithm/count.hpp>
#include <boost/compute/algorithm/inner_product.hpp>
#include <boost/compute/algorithm/max_element.hpp>
#include <boost/compute/algorithm/min_element.hpp>
#include <boost/compute/algorithm/reduce.hpp>
#include <boost/version.hpp>
#include "foldfuzz.hpp"

namespace compute = boost::compute;
using foldfuzz::Op;

struct BoostCompute {
    template <Op op, class T> static auto reduce(const foldfuzz::Call<T> &call) {
        compute::command_queue queue(foldfuzz::opencl().queue);
        foldfuzz::Buffer x(call, call.x);
        compute::buffer buffer(x.memory);
        auto first = compute::make_buffer_iterator<T>(buffer, call.lead), last = first + call.size;
        if constexpr (op == Op::argmin) return compute::min_element(first, last, queue) - first;
        else if constexpr (op == Op::argmax) return compute::max_element(first, last, queue) - first;
        else if constexpr (op == Op::count) return call.size - compute::count(first, last, T(0), queue);
        else if constexpr (op == Op::dot) {
            foldfuzz::Buffer y(call, call.y);
            compute::buffer second(y.memory);
            return compute::inner_product(first, last, compute::make_buffer_iterator<T>(second, call.lead), T(0), queue);
        } else {
            using Fold = std::conditional_t<op == Op::sum, compute::plus<T>, std::conditional_t<op == Op::min, compute::min<T>, compute::max<T>>>;
            T result = foldfuzz::identity<op, T>();
            compute::reduce(first, last, &result, Fold(), queue);
            return result;
        }
    }
};

int main() {
    using Types = foldfuzz::Types<cl_float, cl_double, cl_int, cl_uchar>;
    const std::string words = foldfuzz::version("Boost", BOOST_VERSION / 100000, BOOST_VERSION / 100 % 1000, BOOST_VERSION % 100);
    return foldfuzz::serve<BoostCompute, Types, Op::sum, Op::min, Op::max, Op::argmin, Op::argmax, Op::count, Op::dot>(words.c_str());
}
