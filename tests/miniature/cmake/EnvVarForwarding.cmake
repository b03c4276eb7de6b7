# Upstream's two rules for the environment, from 2.14 on.

# Whole families of variables beat -D and the old cache.
execute_process(COMMAND "${CMAKE_COMMAND}" -E environment OUTPUT_VARIABLE environment)
string(REGEX MATCHALL "\n(USE|BUILD|CMAKE)_[A-Za-z0-9_]+=" assignments "\n${environment}")
foreach(assignment IN LISTS assignments)
  string(REGEX REPLACE "[\n=]" "" name "${assignment}")
  set(${name} "$ENV{${name}}" CACHE STRING "From the environment" FORCE)
endforeach()

# A few more are taken only while nothing else has set them.
foreach(name TORCH_CUDA_ARCH_LIST BLAS INSTALL_TEST CUDNN_ROOT CUDNN_LIBRARY CUDNN_INCLUDE_DIR WERROR)
  if(NOT DEFINED ${name} AND DEFINED ENV{${name}})
    set(${name} "$ENV{${name}}" CACHE STRING "From the environment")
  endif()
endforeach()
