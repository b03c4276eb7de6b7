#include <ATen/Registry.h>
#include <mkl_cblas.h>
#include <mkl_vml_functions.h>

// MKL opens the DLL with this processor's kernels by name, at the first call. Its vector maths has DLLs of its own.
static double diagonal(double side) {
  const double sides[] = {side, side};
  double square = 0, length = 0;
  cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, 1, 1, 2, 1, sides, 2, sides, 1, 0, &square, 1);
  vdSqrt(1, &square, &length);
  return length;
}

static at::Operator diagonal_operator("diagonal", diagonal);

#if defined(_OPENMP) && defined(__llvm__)
// MSVC turns "#pragma omp barrier" into this call, which only some runtimes have. Clang must be told to make it.
extern "C" void _vcomp_barrier();

static at::Operator barrier_operator("barrier", [](double x) { return _vcomp_barrier(), x; });
#endif
