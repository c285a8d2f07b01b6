// Launches a kernel on every GPU and checks each number that it computed.
#include <cstdio>
#include <cstdlib>
#include <vector>

constexpr unsigned COUNT = 1 << 20;
constexpr unsigned BLOCK = 256;

__host__ __device__ unsigned expected(unsigned i) { return i * i + 7; }

__global__ void fill(unsigned *values) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  values[i] = expected(i);
}

void check(cudaError_t status, const char *what) {
  if (status == cudaSuccess) return;
  std::printf("cuda-hello: %s: %s.\n", what, cudaGetErrorString(status));
  if (status == cudaErrorNoKernelImageForDevice)
    std::puts("It was built for other chips. Run `cuda-farm build cuda-hello` again.");
  std::exit(1);
}

unsigned count_wrong_values() {
  unsigned *on_gpu = nullptr;
  std::vector<unsigned> values(COUNT);
  const size_t bytes = COUNT * sizeof(unsigned);
  check(cudaMalloc(&on_gpu, bytes), "no GPU memory");
  check(cudaMemset(on_gpu, 0, bytes), "no GPU memory");
  fill<<<COUNT / BLOCK, BLOCK>>>(on_gpu);
  check(cudaGetLastError(), "the kernel didn't start");
  check(cudaMemcpy(values.data(), on_gpu, bytes, cudaMemcpyDeviceToHost), "the kernel failed");
  check(cudaFree(on_gpu), "the kernel failed");
  unsigned wrong = 0;
  for (unsigned i = 0; i < COUNT; ++i) wrong += values[i] != expected(i);
  return wrong;
}

int main() {
  int gpus = 0;
  check(cudaGetDeviceCount(&gpus), "no working GPU");
  bool all_right = gpus > 0;
  for (int gpu = 0; gpu < gpus; ++gpu) {
    cudaDeviceProp card;
    check(cudaSetDevice(gpu), "no working GPU");
    check(cudaGetDeviceProperties(&card, gpu), "no working GPU");
    const unsigned wrong = count_wrong_values();
    std::printf("GPU %d: %s, compute capability %d.%d, computed %u of %u values correctly.\n", gpu,
                card.name, card.major, card.minor, COUNT - wrong, COUNT);
    all_right &= wrong == 0;
  }
  return all_right ? 0 : 1;
}
