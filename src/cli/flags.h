#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace unbent::cli {

using NamedValues = std::vector<std::pair<std::string, std::string>>;

/// Declares the arguments of one subcommand. The variables must outlive the parse, and their
/// values at declaration are the defaults. Keeps CLI11, which is slow to compile, in one file.
class Flags {
 public:
  explicit Flags(CLI::App& app) : app_(&app) {}

  void positional(const char* name, std::string& value, const char* help);
  void flag(const char* name, bool& value, const char* help);
  void option(const char* name, const char* placeholder, std::string& value, const char* help);
  /// May be repeated, and may take several values each time.
  void option(const char* name, const char* placeholder, std::vector<std::string>& values, const char* help);
  /// For options whose order matters: each use adds its name and value to `given`.
  void ordered(const char* name, const char* placeholder, NamedValues& given, const char* help);
  /// Numbers must be finite and not negative.
  void option(const char* name, const char* placeholder, int& value, const char* help);
  void option(const char* name, const char* placeholder, double& value, const char* help);
  /// Bytes, with an optional unit: 512M, 4GiB.
  void size(const char* name, size_t& bytes, const char* help);
  /// Accepts --name and --name=VALUE, hidden from the help, and adds the name to `given`.
  void tolerate(const std::string& name, std::vector<std::string>& given);
  void footer(const char* text);

 private:
  CLI::App* app_;
};

enum ExitStatus : uint8_t { kSuccess = 0, kMismatch = 1, kFailure = 2, kInterrupted = 130 };

/// Does a subcommand's work once its arguments are parsed.
using Action = std::function<ExitStatus(bool json)>;

struct Subcommand {
  const char* name;
  const char* summary;
  Action (*declare)(Flags&);
};

struct Invocation {
  Action action;
  bool json = false;
};

/// For --help, --version and a wrong command line, prints the reply and gives an action that only
/// returns the status.
Invocation parse(std::span<const Subcommand> subcommands, int argc, const char* const* argv);

}  // namespace unbent::cli
