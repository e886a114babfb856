# The Python package: importable from <build>/python, and laid out as a wheel under scikit-build-core.
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

set(package ${PROJECT_BINARY_DIR}/python/unbent)
file(GLOB native_sources CONFIGURE_DEPENDS python/native/*.cc)
nanobind_add_module(unbent_python STABLE_ABI NB_SUPPRESS_WARNINGS ${native_sources})
set_target_properties(unbent_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
target_compile_definitions(unbent_python PRIVATE UNBENT_VERSION="${PROJECT_VERSION}")
target_link_libraries(unbent_python PRIVATE unbent::unbent)

# Links, so that an edit to the Python source needs no build.
file(GLOB_RECURSE old_links ${package}/*.py)
file(REMOVE ${package}/__init__.py ${old_links})
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/python/unbent python/unbent/*.py)
foreach(module ${modules})
  get_filename_component(folder ${package}/${module} DIRECTORY)
  file(MAKE_DIRECTORY ${folder})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/unbent/${module} ${package}/${module} SYMBOLIC)
endforeach()

if(SKBUILD)
  # What a static library needs would otherwise be missed only at import.
  target_link_options(unbent_library PRIVATE LINKER:--no-undefined)
  set_target_properties(unbent_python PROPERTIES INSTALL_RPATH $ORIGIN)
  install(TARGETS unbent_python unbent_library LIBRARY DESTINATION unbent)

  # The command lies beside the library. What the installer puts on the PATH finds it there.
  set_target_properties(unbent_cli PROPERTIES OUTPUT_NAME unbent-${PROJECT_VERSION} INSTALL_RPATH $ORIGIN)
  install(TARGETS unbent_cli RUNTIME DESTINATION unbent)
  add_executable(unbent_launcher python/launcher.cc)
  set_target_properties(unbent_launcher PROPERTIES OUTPUT_NAME unbent)
  target_compile_definitions(unbent_launcher PRIVATE UNBENT_VERSION="${PROJECT_VERSION}")
  add_dependencies(unbent_cli unbent_launcher)
  install(TARGETS unbent_launcher RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
endif()
