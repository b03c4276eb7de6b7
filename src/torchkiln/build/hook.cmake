# Read at the tree's first project(). Its work is done when the top-level CMakeLists.txt ends.

# setup.py can make CMake run again. That run gets the variables of the one that was checked, and not those of setup.py.
foreach(_kiln_name $ENV{TORCHKILN_FOR_SETUP_PY})
  if(DEFINED ENV{TORCHKILN_CHECKED_${_kiln_name}})
    set(ENV{${_kiln_name}} "$ENV{TORCHKILN_CHECKED_${_kiln_name}}")
  else()
    unset(ENV{${_kiln_name}})
  endif()
endforeach()

include("${CMAKE_CURRENT_LIST_DIR}/amend.cmake")

# Third-party projects count on the order that CMake gives custom commands, and differ from pin to pin.
# So only the tree's own commands keep to their explicit dependencies.
set(_kiln_third_party "${CMAKE_BINARY_DIR}/torchkiln-third-party.cmake")
file(CONFIGURE OUTPUT "${_kiln_third_party}" @ONLY CONTENT [[
file(RELATIVE_PATH _kiln_folder "${CMAKE_SOURCE_DIR}" "${CMAKE_CURRENT_SOURCE_DIR}")
if(_kiln_folder MATCHES "^third_party/")
  set(CMAKE_ADD_CUSTOM_COMMAND_DEPENDS_EXPLICIT_ONLY OFF)
endif()
]])
list(APPEND CMAKE_PROJECT_INCLUDE "${_kiln_third_party}")

# A third-party project may force a launcher of its own into the cache. These variables hide that from all others.
foreach(_kiln_language C CXX CUDA)
  set(CMAKE_${_kiln_language}_COMPILER_LAUNCHER "${CMAKE_${_kiln_language}_COMPILER_LAUNCHER}")
  set(_kiln_${_kiln_language}_launcher "${CMAKE_${_kiln_language}_COMPILER_LAUNCHER}")
endforeach()

function(_kiln_write_variables)
  set(_kiln_text "")
  get_cmake_property(_kiln_names VARIABLES)
  foreach(_kiln_name IN LISTS _kiln_names)
    if(_kiln_name MATCHES "^(USE|BUILD|BLAS)_" OR _kiln_name IN_LIST TORCHKILN_WATCHED)
      string(REPLACE "\n" " " _kiln_value "${${_kiln_name}}")
      string(APPEND _kiln_text "${_kiln_name}=${_kiln_value}\n")
    endif()
  endforeach()
  foreach(_kiln_name IN LISTS TORCHKILN_TARGETS)
    if(TARGET ${_kiln_name})
      string(APPEND _kiln_text "target ${_kiln_name}=ON\n")
    endif()
  endforeach()
  file(WRITE "${CMAKE_BINARY_DIR}/torchkiln-variables.txt" "${_kiln_text}")
endfunction()

function(_kiln_finish)
  _kiln_write_variables()
  _kiln_amend()
  foreach(_kiln_language C CXX CUDA)
    set(CMAKE_${_kiln_language}_COMPILER_LAUNCHER "${_kiln_${_kiln_language}_launcher}" CACHE STRING "" FORCE)
  endforeach()
  # scikit-build-core cannot stop after configuring, but it can build this.
  add_custom_target(torchkiln_nothing)
  if(TORCHKILN_BASE)
    include("${TORCHKILN_BASE}")
  endif()
  if(TORCHKILN_BATCHES)
    include("${TORCHKILN_BATCHES}")
  endif()
endfunction()

cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL _kiln_finish)
