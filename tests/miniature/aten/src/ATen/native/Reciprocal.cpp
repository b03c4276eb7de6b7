#include <ATen/Registry.h>

static at::Operator reciprocal_operator("reciprocal", [](double x) { return 1 / x; });
