// Launches a kernel for each "size wg" line of its input, in batches, with nothing made or checked.
// Prints the seconds that this took.
#include <chrono>
#include <cstdio>
#include <cstring>
#include <vector>

#include "tree.cu"

int main(int, char **argv) {
    const bool streams = !strcmp(argv[1], "stream");
    std::vector<std::pair<unsigned, unsigned>> shapes;
    size_t longest = 1;
    for (unsigned size, wg; scanf("%u %u", &size, &wg) == 2; longest = size > longest ? size : longest)
        shapes.emplace_back(size, wg);
    float *in, *out;
    if (cudaMalloc(&in, longest * 4) || cudaMalloc(&out, (streams ? 4096 : longest) * 4)) return 1;
    cudaMemset(in, 1, longest * 4);
    const auto kernel = streams ? stream : tree;
    kernel<<<1, 1, 4>>>(in, out, 1);
    cudaDeviceSynchronize();
    const auto start = std::chrono::steady_clock::now();
    for (const auto [size, wg] : shapes) kernel<<<streams ? 4096 : (size + wg - 1) / wg, wg, wg * 4>>>(in, out, size);
    if (cudaGetLastError() || cudaDeviceSynchronize()) return 1;
    printf("%f\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
}
