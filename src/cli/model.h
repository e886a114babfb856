#pragma once

#include <unbent/session.h>

#include "cli/flags.h"
#include "io/file_uses.h"

namespace unbent::cli {

/// The arguments of every subcommand that loads a model.
class ModelFlags {
 public:
  void declare(Flags& flags);
  /// Adds the arguments that matter only to a subcommand that runs the model.
  void declare_running(Flags& flags);

  Precision precision() const { return fp16_ ? Precision::Fp16 : Precision::Fp32; }
  const std::string& path() const { return path_; }
  double timeout() const { return timeout_; }
  /// Within --timeout.
  Session load() const;
  /// With no limit on its time.
  Session load(const std::string& path) const;
  SessionOptions options() const;
  /// The model, its plugins and the timing cache.
  files::FileUses file_uses() const;
  /// From this call on, a first Ctrl-C cancels the run and a second one ends the process.
  RunOptions start_running() const;

 private:
  std::string path_;
  std::string device_ = "cpu";
  SessionOptions options_;
  double timeout_ = 0;
  bool fp16_ = false;
  bool verbose_ = false;
};

/// From this call on, Ctrl-C ends the process at once, with the status kInterrupted.
void exit_on_interrupt();
bool was_interrupted();

/// Seconds on a steady clock.
double now();

}  // namespace unbent::cli
