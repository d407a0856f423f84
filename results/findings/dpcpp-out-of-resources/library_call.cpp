#if __has_include(<sycl/sycl.hpp>)
#include <sycl/sycl.hpp>
#else
#include <CL/sycl.hpp>
#endif
#include <numeric>
#include "foldfuzz.hpp"

using foldfuzz::Op;

static sycl::queue &queue() {
    static auto *chosen = [] {
        auto rethrow = [](sycl::exception_list errors) { for (auto &error : errors) std::rethrow_exception(error); };
        // Other OpenCL runtimes cannot load what DPC++ compiles, and some abort on trying.
        try {
            for (auto &platform : sycl::platform::get_platforms())
                if (platform.get_info<sycl::info::platform::vendor>().find("Intel") != std::string::npos)
                    for (auto &device : platform.get_devices())
                        if (foldfuzz::is_wanted(platform.get_info<sycl::info::platform::name>(), device.get_info<sycl::info::device::name>()))
                            return new sycl::queue(device, rethrow);
        } catch (const sycl::exception &error) {
            throw foldfuzz::Unsupported(std::string("SYCL cannot open the device: ") + error.what());
        }
        throw foldfuzz::Unsupported("SYCL does not see the device; DPC++ needs one of Intel's OpenCL runtimes");
    }();
    return *chosen;
}

struct Sycl {
    // SYCL does not tell the limit of the kernel that it makes, so a group that cannot run alone is taken to be past it.
    template <Op op, class T> static T reduce(const foldfuzz::Call<T> &call) {
        auto lacks_resources = [&](size_t wg) {
            auto alone = call;
            alone.size = 0, alone.wg = wg;
            try {
                return launch<op>(alone), false;
            } catch (const sycl::exception &error) {
                return strstr(error.what(), "OUT_OF_RESOURCES") != nullptr;
            }
        };
        try {
            return launch<op>(call);
        } catch (const sycl::exception &error) {
            if (strstr(error.what(), "OUT_OF_RESOURCES") && lacks_resources(call.wg) && !lacks_resources(1))
                throw foldfuzz::Refused(std::string("the kernel takes no group of this size: ") + error.what());
            throw;
        }
    }

    template <Op op, class T> static T launch(const foldfuzz::Call<T> &call) {
        using Fold = std::conditional_t<op == Op::sum, sycl::plus<T>, std::conditional_t<op == Op::min, sycl::minimum<T>, sycl::maximum<T>>>;
        // First, so that a runtime which SYCL cannot use is unsupported before a buffer fails on it.
        sycl::queue &device = queue();
        const T identity = foldfuzz::identity<op, T>();
        const size_t size = call.size, groups = std::max<size_t>(1, (size + call.wg - 1) / call.wg);
        const bool by_group = call.params.at("group");
        const sycl::nd_range<1> range(groups * call.wg, call.wg);
        std::vector<T> results(by_group ? groups : 1, identity);
        try {
            sycl::buffer<T> in(call.x, std::max<size_t>(1, call.allocated())), out(results.data(), results.size());
            device.submit([&](sycl::handler &handler) {
                // Only a buffer that may have been written is copied back, and with it the guard.
                sycl::accessor x(in, handler, sycl::read_write);
                if (by_group) {
                    sycl::accessor partials(out, handler, sycl::write_only);
                    handler.parallel_for(range, [=](sycl::nd_item<1> item) {
                        size_t i = item.get_global_id(0);
                        T result = sycl::reduce_over_group(item.get_group(), i < size ? x[i] : identity, Fold());
                        if (item.get_local_id(0) == 0) partials[item.get_group(0)] = result;
                    });
                } else {
                    handler.parallel_for(range, sycl::reduction(out, handler, Fold()), [=](sycl::nd_item<1> item, auto &result) {
                        if (item.get_global_id(0) < size) result.combine(x[item.get_global_id(0)]);
                    });
                }
            });
            device.wait_and_throw();
        } catch (const sycl::exception &error) {
            // DPC++ has its own limit on a reduction's group, which it states only in this message.
            if (strstr(error.what(), "work group size not bigger than")) throw foldfuzz::Refused(error.what());
            throw;
        }
        return std::accumulate(results.begin(), results.end(), identity, foldfuzz::Combine<op>());
    }
};

#ifndef __SYCL_COMPILER_VERSION
#define __SYCL_COMPILER_VERSION 0
#endif

int main() {
    const std::string words = "wg=yes version=SYCL-compiler-" + std::to_string(__SYCL_COMPILER_VERSION);
    return foldfuzz::serve<Sycl, foldfuzz::Types<float, double, int>, Op::sum, Op::min, Op::max>(words.c_str());
}
