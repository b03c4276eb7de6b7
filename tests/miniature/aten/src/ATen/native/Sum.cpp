#include <ATen/Registry.h>

static double sum_up_to(double limit) {
  const int last = static_cast<int>(limit);
  double total = 0;
#pragma omp parallel for reduction(+ : total)
  for (int term = 1; term <= last; ++term) total += term;
  return total;
}

static at::Operator sum_operator("sum_up_to", sum_up_to);
