# Writes OUTPUT, a header that holds the text of each of SOURCES under its path from ROOT.
foreach(source ${SOURCES})
  file(RELATIVE_PATH name ${ROOT} ${source})
  file(READ ${source} text)
  string(APPEND names "\"${name}\",\n")
  string(APPEND texts "R\"unbent_source(${text})unbent_source\",\n")
endforeach()
file(WRITE ${OUTPUT} "constexpr const char* kSourceNames[] = {\n${names}};\n"
                     "constexpr const char* kSourceTexts[] = {\n${texts}};\n")
