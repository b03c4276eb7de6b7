#include <c10/Export.h>

// Every kernel of upstream's includes this. It takes seconds, so here only the cross build does.
#ifdef __aarch64__
#include <thrust/complex.h>
#endif

namespace at::cuda {
__global__ void fill_kernel(float* values, float value) { values[threadIdx.x] = value; }

// `value` after a round trip through the GPU, or zero without one.
C10_EXPORT float fill(float value) {
  float result = 0, *values = nullptr;
  if (cudaMalloc(&values, sizeof result) != cudaSuccess) return result;
  fill_kernel<<<1, 1>>>(values, value);
  cudaMemcpy(&result, values, sizeof result, cudaMemcpyDeviceToHost);
  cudaFree(values);
  return result;
}
}  // namespace at::cuda
