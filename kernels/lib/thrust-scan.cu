#include <thrust/device_ptr.h>
#include <thrust/scan.h>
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

int main() { return foldfuzz::serve<Thrust, foldfuzz::Types<float, int, std::uint8_t>, Op::sum, Op::max>(); }
