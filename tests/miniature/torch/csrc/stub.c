#include <Python.h>

PyObject* initModule(void);

PyMODINIT_FUNC PyInit__C(void) { return initModule(); }
