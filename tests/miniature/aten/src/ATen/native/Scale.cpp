#include <ATen/Registry.h>

namespace at::native {
namespace {
const double amount = 10;
}
static Operator scale_operator("scale", [](double x) { return x * amount; });
}  // namespace at::native
