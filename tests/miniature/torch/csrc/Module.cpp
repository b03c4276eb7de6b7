#include <ATen/Registry.h>
#include <Python.h>

int add_cuda_functions(PyObject* module);

static PyObject* call(PyObject*, PyObject* arguments) {
  const char* name;
  double value;
  if (!PyArg_ParseTuple(arguments, "sd", &name, &value)) return nullptr;
  const at::Operator* found = at::find_operator(name);
  return found ? PyFloat_FromDouble(found->run(value)) : PyErr_Format(PyExc_KeyError, "%s", name);
}

static PyObject* operator_names(PyObject*, PyObject*) {
  PyObject* names = PyList_New(0);
  for (const at::Operator* item = at::first_operator(); item; item = item->next) {
    PyObject* name = PyUnicode_FromString(item->name);
    PyList_Append(names, name);
    Py_DECREF(name);
  }
  return names;
}

static PyMethodDef core_functions[] = {
    {"_call", call, METH_VARARGS, nullptr},
    {"_dispatch_get_all_op_names", operator_names, METH_NOARGS, nullptr},
    {"_show_config", [](PyObject*, PyObject*) { return PyUnicode_FromString(at::show_config()); }, METH_NOARGS, nullptr},
    {"_cupti_version", [](PyObject*, PyObject*) { return PyLong_FromLong(at::cupti_version()); }, METH_NOARGS, nullptr},
    {},
};

extern "C" C10_EXPORT PyObject* initModule() {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "torch._C", nullptr, -1, core_functions};
  PyObject* module = PyModule_Create(&definition);
  return module && add_cuda_functions(module) == 0 ? module : nullptr;
}
