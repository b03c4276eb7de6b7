#include <c10/Export.h>
#include <cuda_runtime_api.h>

namespace at::cuda {
C10_EXPORT int device_count() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}
}  // namespace at::cuda
