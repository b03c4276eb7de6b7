#include <ATen/Registry.h>

// Real kernels for MPS reach this header through ATen/Parallel.h.
#ifdef _OPENMP
#include <omp.h>

static at::Operator threads_operator("mps_host_threads", [](double) -> double { return omp_get_max_threads(); });
#endif
