# As upstream does, overwrite whatever was asked for with what is found.
set(USE_LAPACK 1)

foreach(row
    USE_CUSPARSELT=cusparselt USE_FBGEMM=fbgemm USE_GLOO=gloo USE_ITT=ittapi USE_KINETO=kineto
    USE_LAPACK=lapack USE_MAGMA=magma USE_MKLDNN=ideep USE_MPI=mpi USE_NNPACK=NNPACK USE_NUMA=numa
    USE_PYTORCH_QNNPACK=qnnpack USE_ROCM=rocm USE_TENSORPIPE=tensorpipe USE_XNNPACK=XNNPACK USE_XPU=xpu)
  string(REPLACE "=" ";" row "${row}")
  list(POP_FRONT row name folder)
  if(${name} AND NOT EXISTS "${PROJECT_SOURCE_DIR}/third_party/${folder}/README")
    go_on_without(${name} "third_party/${folder} is missing.")
  endif()
endforeach()

if(USE_MKLDNN AND NOT EXISTS "${PROJECT_SOURCE_DIR}/third_party/ideep/mkl-dnn/README")
  go_on_without(USE_MKLDNN "third_party/ideep/mkl-dnn is missing.")
endif()
if(USE_NNPACK)
  add_subdirectory(third_party/NNPACK)
endif()
add_subdirectory(third_party/protobuf)
add_subdirectory(third_party/onnx)
list(APPEND cpu_dependencies onnx)

if(USE_OPENMP)
  find_package(OpenMP COMPONENTS CXX)
  if(OpenMP_CXX_FOUND)
    list(APPEND cpu_dependencies OpenMP::OpenMP_CXX)
    list(APPEND global_dependencies OpenMP::OpenMP_CXX)
  else()
    go_on_without(USE_OPENMP "The compiler has no OpenMP.")
  endif()
endif()

if(USE_MPS)
  list(APPEND cpu_dependencies "-weak_framework Metal" "-weak_framework MetalPerformanceShadersGraph")
endif()

foreach(name USE_FBGEMM USE_MPS USE_OBSERVERS USE_PYTORCH_QNNPACK USE_XNNPACK)
  if(${name})
    string(APPEND CMAKE_CXX_FLAGS " -D${name}")
  endif()
endforeach()
