# The Python package: importable from <build>/python, and laid out as a wheel under scikit-build-core.
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

set(package ${PROJECT_BINARY_DIR}/python/unbent)
file(GLOB native_sources CONFIGURE_DEPENDS python/native/*.cc)
nanobind_add_module(unbent_python NB_SUPPRESS_WARNINGS ${native_sources})
set_target_properties(unbent_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
target_compile_definitions(unbent_python PRIVATE UNBENT_VERSION="${PROJECT_VERSION}")
target_link_libraries(unbent_python PRIVATE unbent::unbent)

# Links, so that an edit to the Python source needs no build.
file(MAKE_DIRECTORY ${package})
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/python/unbent python/unbent/*.py)
foreach(module ${modules})
  get_filename_component(folder ${package}/${module} DIRECTORY)
  file(MAKE_DIRECTORY ${folder})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/unbent/${module} ${package}/${module} SYMBOLIC)
endforeach()

if(SKBUILD)
  set_target_properties(unbent_python PROPERTIES INSTALL_RPATH $ORIGIN)
  install(TARGETS unbent_python unbent_library LIBRARY DESTINATION unbent)

  # The command is the executable itself, with no Python in front of it, so it looks for the library
  # wherever an installer may put the package. The last two are `pip --target` and the wheel itself.
  set(python python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR})
  set(places lib/${python}/site-packages lib64/${python}/site-packages lib/${python}/dist-packages . ..)
  list(TRANSFORM places REPLACE "(.+)" "$ORIGIN/../\\1/unbent")
  set_target_properties(unbent_cli PROPERTIES INSTALL_RPATH "${places}")
  install(TARGETS unbent_cli RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
endif()
