#include <ATen/Registry.h>

#ifdef CALL_BLAS
#include <cblas.h>

static at::Operator dot_operator("blas_dot", [](double x) {
  const double vector[] = {x, 2};
  return cblas_ddot(2, vector, 1, vector, 1);
});
#endif

#ifdef CALL_MPI
#include <mpi.h>

static at::Operator mpi_operator("mpi_version", [](double) -> double {
  int version, subversion;
  MPI_Get_version(&version, &subversion);
  return version;
});
#endif
