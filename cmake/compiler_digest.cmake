# Writes OUTPUT, which defines kCompilerDigest from the contents of SOURCES. A version number would not do: two
# builds of one version may mean different things by the same stored graph.
foreach(source ${SOURCES})
  file(SHA256 ${source} hash)
  string(APPEND hashes ${hash})
endforeach()
string(SHA256 digest "${hashes}")
file(WRITE ${OUTPUT} "#include <string_view>\nnamespace unbent {\n"
                     "extern const std::string_view kCompilerDigest = \"${digest}\";\n}\n")
