#define CL_TARGET_OPENCL_VERSION 120
#include <clblast.h>
#include <dlfcn.h>
#include <filesystem>
#include "foldfuzz.hpp"

using foldfuzz::Op;

struct ClBlast {
    template <Op op, class T> static auto reduce(const foldfuzz::Call<T> &call) {
        using Result = std::conditional_t<op == Op::argmin || op == Op::argmax, cl_uint, T>;
        cl_command_queue *queue = &foldfuzz::opencl().queue;
        // The result starts as poison, and has room for a value of either type.
        alignas(128) T cell[1];
        memset(cell, 0xa5, sizeof cell);
        foldfuzz::Buffer x(call, call.x), out(foldfuzz::Call<T>{cell, nullptr, 1}, cell);
        clblast::StatusCode status;
        if constexpr (op == Op::sum) status = clblast::Sum<T>(call.size, out.memory, 0, x.memory, call.lead, 1, queue);
        if constexpr (op == Op::argmin) status = clblast::Min<T>(call.size, out.memory, 0, x.memory, call.lead, 1, queue);
        if constexpr (op == Op::argmax) status = clblast::Max<T>(call.size, out.memory, 0, x.memory, call.lead, 1, queue);
        if constexpr (op == Op::dot) {
            foldfuzz::Buffer y(call, call.y);
            status = clblast::Dot<T>(call.size, out.memory, 0, x.memory, call.lead, 1, y.memory, call.lead, 1, queue);
        }
        foldfuzz::check(cl_int(status));
        Result result;
        foldfuzz::check(clEnqueueReadBuffer(*queue, out.memory, CL_TRUE, 0, sizeof result, &result, 0, nullptr, nullptr));
        return result;
    }
};

int main() {
    // Before 1.6 the header has no version, and the library's file has.
    Dl_info library;
    dladdr(reinterpret_cast<void *>(&clblast::ClearCache), &library);
    const auto file = std::filesystem::weakly_canonical(library.dli_fname);
    // CLBlast passes sizes to its kernels as int.
    const std::string words = "max_size=2000000000 version=" + file.filename().string();
    return foldfuzz::serve<ClBlast, foldfuzz::Types<float, double>, Op::sum, Op::argmin, Op::argmax, Op::dot>(words.c_str());
}
