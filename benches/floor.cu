// Launches a kernel for each "size wg rows" line of its input, in batches, with nothing made or checked.
// Prints the seconds that this took.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <string>
#include <vector>

#include "tree.cu"

struct Launch { unsigned size, wg, groups; };

int main(int, char **argv) {
    const std::string name = argv[1];
    const auto kernel = name == "stream" ? stream : name == "rows" ? rows : name == "softmax" ? softmax : tree;
    std::vector<Launch> launches;
    size_t longest = 1, widest = 1;
    for (unsigned size, wg, count; scanf("%u %u %u", &size, &wg, &count) == 3;) {
        launches.push_back({size, wg, kernel == stream ? 4096 : kernel == tree ? (size + wg - 1) / wg : count});
        longest = std::max(longest, size_t(size) * count), widest = std::max(widest, size_t(launches.back().groups));
    }
    float *in, *out;
    if (cudaMalloc(&in, longest * 4) || cudaMalloc(&out, (kernel == softmax ? longest : widest) * 4)) return 1;
    cudaMemset(in, 1, longest * 4);
    kernel<<<1, 1, 4>>>(in, out, 1);
    cudaDeviceSynchronize();
    const auto start = std::chrono::steady_clock::now();
    for (const auto [size, wg, groups] : launches) kernel<<<groups, wg, wg * 4>>>(in, out, size);
    if (cudaGetLastError() || cudaDeviceSynchronize()) return 1;
    printf("%f\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
}
