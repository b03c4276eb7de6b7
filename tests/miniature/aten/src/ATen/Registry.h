#pragma once

#include <c10/Export.h>

#if defined(_WIN32) && !defined(torch_cpu_EXPORTS)
#define TORCH_API __declspec(dllimport)
#else
#define TORCH_API C10_EXPORT
#endif

namespace at {
// Constructing one registers it.
struct TORCH_API Operator {
  Operator(const char* name, double (*run)(double));
  const char* name;
  double (*run)(double);
  const Operator* next;
};

TORCH_API const Operator* first_operator();
TORCH_API const Operator* find_operator(const char* name);
TORCH_API const char* show_config();
TORCH_API unsigned cupti_version();
}  // namespace at
