#include <Python.h>

#ifdef USE_CUDA
namespace at::cuda {
int device_count();
float fill(float value);
}  // namespace at::cuda
#endif

static PyMethodDef cuda_functions[] = {
#ifdef USE_CUDA
    {"_cuda_getDeviceCount", [](PyObject*, PyObject*) { return PyLong_FromLong(at::cuda::device_count()); },
     METH_NOARGS, nullptr},
    {"_cuda_getArchFlags", [](PyObject*, PyObject*) { return PyUnicode_FromString(CUDA_ARCH_FLAGS); }, METH_NOARGS, nullptr},
    {"_cuda_fill", [](PyObject*, PyObject* value) { return PyFloat_FromDouble(at::cuda::fill(PyFloat_AsDouble(value))); },
     METH_O, nullptr},
#endif
    {},
};

int add_cuda_functions(PyObject* module) { return PyModule_AddFunctions(module, cuda_functions); }
