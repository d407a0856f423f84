#include <thrust/device_ptr.h>
#include <thrust/scan.h>
#include <thrust/version.h>
#include <foldfuzz.hpp>
using foldfuzz::Op;

struct Thrust {
    template <Op op, class T> static std::vector<T> reduce(const foldfuzz::Call<T> &call) {
        foldfuzz::OnDevice<T> x(call, call.x);
        foldfuzz::Cells<T> out(call.size);
        out.poison();
        thrust::device_ptr<T> first(x.at), last = first + call.size, to(out.at);
#ifdef EXCLUSIVE
        thrust::exclusive_scan(first, last, to, call.start, foldfuzz::Combine<op>());
#else
        thrust::inclusive_scan(first, last, to, foldfuzz::Combine<op>());
#endif
        return out.read();
    }
};

int main() {
    const std::string words = foldfuzz::version("Thrust", THRUST_MAJOR_VERSION, THRUST_MINOR_VERSION, THRUST_SUBMINOR_VERSION);
    return foldfuzz::serve<Thrust, foldfuzz::Types<float, int, std::uint8_t>, Op::sum, Op::max>(words.c_str());
}
