#include <ATen/Registry.h>

// In one unit after Scale.cpp this still compiles, but `amount` below then means Scale.cpp's.
static const double amount = 1;

namespace at::native {
static Operator shift_operator("shift", [](double x) { return x + amount; });
}
