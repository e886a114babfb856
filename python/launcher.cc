// The `unbent` that an installer puts on the PATH. It becomes the command in the package, and needs no Python
// to find it: that would add to each start, and `pip install --target` leaves the package off Python's path.
#include <glob.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

/// From the folder of scripts: `pip install --target`, then environments, `--user`, `--prefix` and `--home`.
/// Python's version is open, since one wheel serves many.
constexpr const char* kPackageFolders[] = {"..", "../lib*/python*/*-packages", "../lib*/python"};
constexpr const char* kCommand = "unbent/unbent-" UNBENT_VERSION;
constexpr size_t kLongestPattern = 8192;

/// Writes the folder of this program as a pattern that matches only itself.
bool own_folder(char* pattern) {
  char path[kLongestPattern / 2] = {};
  if (readlink("/proc/self/exe", path, sizeof path - 1) < 0) return false;
  for (const char* letter = path; letter != std::strrchr(path, '/'); ++letter) {
    if (std::strchr("*?[\\", *letter) != nullptr) *pattern++ = '\\';
    *pattern++ = *letter;
  }
  *pattern = '\0';
  return true;
}

}  // namespace

int main(int /*count*/, char** arguments) {
  char folder[kLongestPattern];
  if (!own_folder(folder)) {
    std::perror("unbent: cannot read /proc/self/exe");
    return 2;
  }
  for (const char* packages : kPackageFolders) {
    char pattern[2 * kLongestPattern];
    std::snprintf(pattern, sizeof pattern, "%s/%s/%s", folder, packages, kCommand);
    glob_t found;
    if (glob(pattern, 0, nullptr, &found) != 0) continue;
    execv(found.gl_pathv[0], arguments);
    std::perror(found.gl_pathv[0]);
    return 2;
  }
  std::fprintf(stderr, "unbent: found no package with %s near %s; link to the command, and do not copy it\n",
               kCommand, folder);
  return 2;
}
