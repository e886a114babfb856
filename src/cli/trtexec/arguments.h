#pragma once

#include "cli/feed.h"

namespace unbent::cli {

/// The command line of NVIDIA's trtexec, with its defaults.
struct TrtexecArguments {
  std::string onnx;
  std::string load_engine;
  std::string save_engine;
  std::string timing_cache;
  std::string device;
  std::vector<std::string> plugins;
  bool fp16 = false;
  bool verbose = false;

  std::vector<std::string> shapes;
  /// --profile, --minShapes, --optShapes and --maxShapes, in order.
  NamedValues profile_flags;
  int use_profile = 0;
  std::string input_formats;
  std::vector<std::string> load_inputs;

  bool skip_inference = false;
  double warm_up_ms = 200;
  std::string duration = "3";
  int iterations = 10;
  int streams = 1;
  std::string percentiles = "90,95,99";

  bool dump_profile = false;
  bool dump_output = false;
  bool dump_layers = false;
  std::string export_profile;
  std::string export_times;
  std::string export_output;
  std::string export_layers;

  /// Flags of trtexec that have no meaning here.
  std::vector<std::string> tolerated;

  void declare(Flags& flags);

  /// Each of these throws Error for arguments that make no sense.
  const std::string& model_path() const;
  SessionOptions session_options() const;
  /// By the name of the input.
  NamedValues input_files() const;
  files::FileUses file_uses() const;
  /// Infinite for -1.
  double duration_seconds() const;
  std::vector<double> percentile_list() const;

  /// One line for each flag that had no effect. Throws Error for one that may not be ignored.
  std::vector<std::string> remarks() const;
};

}  // namespace unbent::cli
