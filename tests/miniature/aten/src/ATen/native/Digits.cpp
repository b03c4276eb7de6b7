#include <ATen/Registry.h>
#include <c10/Text.h>

extern "C" int onnx_ir_version();

static at::Operator digits_operator("digits", [](double x) -> double { return c10::digits(static_cast<long>(x)); });
static at::Operator onnx_operator("onnx_ir_version", [](double) -> double { return onnx_ir_version(); });
