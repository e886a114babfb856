# libunbent_cuda.so, and the emulator that tests it. Only NVIDIA's headers are needed: the module opens
# their libraries when it runs, and NVRTC compiles the kernels then.
option(UNBENT_CUDA "Build the CUDA module if the headers of CUDA 13 and cuDNN 9 are found" ON)
if(NOT UNBENT_CUDA OR CMAKE_CROSSCOMPILING)
  return()
endif()

set(cuda_hints ${CUDAToolkit_ROOT} $ENV{CUDA_PATH} $ENV{CUDA_HOME} /usr/local/cuda)
set(cuda_folders)
foreach(header cuda.h nvrtc.h cublasLt.h cudnn.h cudnn_graph.h)
  find_path(${header}_FOLDER ${header} HINTS ${cuda_hints} PATH_SUFFIXES include)
  if(NOT ${header}_FOLDER)
    message(STATUS "No CUDA module: ${header} was not found")
    return()
  endif()
  list(APPEND cuda_folders ${${header}_FOLDER})
endforeach()
file(STRINGS ${cuda.h_FOLDER}/cuda.h cuda_13 REGEX "^#define CUDA_VERSION 13[0-9][0-9][0-9]")
if(NOT cuda_13)
  message(STATUS "No CUDA module: ${cuda.h_FOLDER}/cuda.h is not of CUDA 13")
  return()
endif()

file(GLOB kernel_sources CONFIGURE_DEPENDS src/kernels/cuda/*)
set(embedded ${PROJECT_BINARY_DIR}/generated/cuda_sources.h)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${embedded} -DROOT=${PROJECT_SOURCE_DIR}/src "-DSOURCES=${kernel_sources}"
          -P ${CMAKE_CURRENT_LIST_DIR}/embed_sources.cmake
  DEPENDS ${kernel_sources} ${CMAKE_CURRENT_LIST_DIR}/embed_sources.cmake
  VERBATIM)

file(GLOB module_sources CONFIGURE_DEPENDS src/backends/cuda/*.cc)
add_library(unbent_cuda MODULE ${module_sources} ${embedded})
target_include_directories(unbent_cuda PRIVATE src ${PROJECT_BINARY_DIR}/generated)
target_include_directories(unbent_cuda SYSTEM PRIVATE ${cuda_folders})
target_compile_definitions(unbent_cuda PRIVATE UNBENT_VERSION="${PROJECT_VERSION}")
target_link_libraries(unbent_cuda PRIVATE unbent::unbent fmt::fmt ${CMAKE_DL_LIBS})
target_link_options(unbent_cuda PRIVATE LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map
                                        LINKER:--no-undefined)
if(SKBUILD)
  add_dependencies(unbent_cli unbent_cuda)
  install(TARGETS unbent_cuda LIBRARY DESTINATION unbent)
else()
  install(TARGETS unbent_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
# pip puts NVIDIA's wheels beside the package.
set(cuda_places $ORIGIN $ORIGIN/../nvidia/cu13/lib $ORIGIN/../nvidia/cudnn/lib)
set_target_properties(unbent_cuda PROPERTIES INSTALL_RPATH "${cuda_places}" BUILD_RPATH "${cuda_places}")

# The emulator needs the compiler's _Float16.
if(NOT UNBENT_TESTS OR UNBENT_SANITIZE OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  return()
endif()
find_library(BOOST_CONTEXT_LIBRARY boost_context)
if(NOT BOOST_CONTEXT_LIBRARY)
  message(FATAL_ERROR "The tests of the CUDA module need Boost.Context. On Debian or Ubuntu:\n"
                      "  sudo apt-get install libboost-context-dev\n")
endif()
file(GLOB emulator_sources CONFIGURE_DEPENDS tests/emulator/*.cc)
set(emulator_folder ${PROJECT_BINARY_DIR}/emulator)
add_library(unbent_emulator MODULE ${emulator_sources})
set_target_properties(unbent_emulator PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${emulator_folder})
target_include_directories(unbent_emulator SYSTEM PRIVATE ${cuda_folders})
target_compile_definitions(unbent_emulator PRIVATE HOST_COMPILER="${CMAKE_CXX_COMPILER}"
                                                   EMULATOR_FOLDER="${PROJECT_SOURCE_DIR}/tests/emulator")
target_compile_options(unbent_emulator PRIVATE -Wno-deprecated-declarations -O3)
target_link_libraries(unbent_emulator PRIVATE ${BOOST_CONTEXT_LIBRARY} ${CMAKE_DL_LIBS})
file(MAKE_DIRECTORY ${emulator_folder})
set(cudnn_parts graph ops cnn heuristic engines_precompiled engines_runtime_compiled)
list(TRANSFORM cudnn_parts REPLACE "(.+)" "libcudnn_\\1.so.9")
foreach(name libcuda.so.1 libnvrtc.so.13 libnvrtc-builtins.so.13.0 libcublasLt.so.13 libcudnn.so.9 ${cudnn_parts})
  file(CREATE_LINK libunbent_emulator.so ${emulator_folder}/${name} SYMBOLIC)
endforeach()
