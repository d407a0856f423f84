#include <thrust/device_ptr.h>
#include <thrust/functional.h>
#include <thrust/reduce.h>
#include <thrust/version.h>
#include <foldfuzz.hpp>
using foldfuzz::Op;

struct Thrust {
    template <Op op, class T> static std::vector<T> reduce(const foldfuzz::Call<T> &call) {
        // An element's key is the number of its segment.
        std::vector<int> numbers(call.size);
        for (size_t row = 0; row < call.rows; row++)
            std::fill(numbers.begin() + call.offsets[row], numbers.begin() + call.offsets[row + 1], int(row));
        foldfuzz::OnDevice<T> x(call, call.x);
        foldfuzz::Cells<int> keys(call.size, numbers.data()), runs(call.rows);
        foldfuzz::Cells<T> totals(call.rows);
        runs.poison(), totals.poison();
        thrust::device_ptr<int> first(keys.at), to(runs.at);
        const auto ends = thrust::reduce_by_key(first, first + call.size, thrust::device_ptr<T>(x.at), to,
                                                thrust::device_ptr<T>(totals.at), thrust::equal_to<int>(), foldfuzz::Combine<op>());
        // An empty segment has no key, and so no run.
        std::vector<T> results(call.rows, foldfuzz::identity<op, T>()), values = totals.read();
        numbers = runs.read();
        for (std::ptrdiff_t run = 0; run < ends.first - to; run++) results.at(numbers.at(run)) = values[run];
        return results;
    }
};

int main() {
    const std::string words = foldfuzz::version("Thrust", THRUST_MAJOR_VERSION, THRUST_MINOR_VERSION, THRUST_SUBMINOR_VERSION);
    return foldfuzz::serve<Thrust, foldfuzz::Types<float, int, std::uint8_t>, Op::sum, Op::max>(words.c_str());
}
