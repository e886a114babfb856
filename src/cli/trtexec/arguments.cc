#include "cli/trtexec/arguments.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/check.h"

namespace unbent::cli {
namespace {

constexpr int kMostStreams = 1024;

struct Meaningless {
  const char* reason;
  /// With spaces between them.
  const char* names;
};

constexpr auto kMeaningless = std::to_array<Meaningless>({
    {"types come from the model, and only --fp16 changes them",
     "int8 int4 fp8 bf16 noTF32 calib calibProfile minShapesCalib optShapesCalib maxShapesCalib "
     "stronglyTyped strictTypes precisionConstraints layerPrecisions layerOutputTypes sparsity"},
    {"outputs have the model's types, in row-major order", "outputIOFormats directIO"},
    {"memory is planned for each shape",
     "workspace memPoolSize allocationStrategy persistentCacheRatio useManagedMemory allowWeightStreaming "
     "weightStreamingBudget"},
    {"every shape runs", "explicitBatch maxBatch batch dumpOptimizationProfile"},
    {"it steers TensorRT's builder",
     "builderOptimizationLevel tilingOptimizationLevel l2LimitForTiling maxTactics tacticSources minTiming "
     "avgTiming heuristic preview noBuilderCache noCompilationCache errorOnTimingCacheMiss "
     "profilingVerbosity nvtxMode maxAuxStreams monitorMemory tempdir tempfileControls pluginInstanceNorm pi "
     "enablePluginOverride decomposableAttentions distributiveIndependence"},
    {"it steers TensorRT's tuner; see --timingCacheFile",
     "setBuildRoute helpBuildRoute tuneBuildRoutes tuneBuildRouteFile tuningSearch tuningTimeOut "
     "tuningCacheFile continue dryRun saveAllEngines"},
    {"there is no safety runtime",
     "safe restricted consistency safetyPlugins dumpKernelText remoteAutoTuningConfig cpuOnly"},
    {"an engine file holds the whole model, and opens on any machine and release",
     "versionCompatible vc hardwareCompatibilityLevel runtimePlatform excludeLeanRuntime useRuntime "
     "leanDLLPath refit stripWeights stripAllWeights weightless dumpRefit timeRefit timeDeserialize "
     "setPluginsToSerialize ignoreParsedPluginLibs asyncFileReader getPlanVersionOnly"},
    {"there is no DLA",
     "useDLACore allowGPUFallback buildDLAStandalone layerDeviceTypes adjustForDLA reportCapabilityDLA "
     "uint8AsymmetricQuantizationDLA"},
    {"each stream has a thread that times whole runs, transfers included",
     "threads useSpinWait noSpinWait useCudaGraph noCudaGraph noDataTransfers includeDataTransfers exposeDMA "
     "sleepTime idleTime avgRuns separateProfileRun"},
    {"see --exportOutput, `unbent run --save` and `unbent bisect`",
     "dumpRawBindingsToFile markDebug markUnfusedTensorsAsDebugTensors saveDebugTensors saveAllDebugTensors"},
    {"nothing is compared; see `unbent run --expect`", "accuracyAlgorithm accuracyThreshold atol rtol"},
});

/// With these ignored, PASSED would claim what was never done.
constexpr auto kRefused = std::to_array<Meaningless>({
    {"compare outputs with `unbent run --expect`", "loadRefOutputs refPair"},
    {"build the engine again from that ONNX file", "refitFromOnnx"},
});

/// The names of these groups that were given, each with its reason.
NamedValues find_given(std::span<const Meaningless> groups, const std::vector<std::string>& given) {
  NamedValues found;
  for (const Meaningless& group : groups) {
    for (const std::string& name : split(group.names, ' ')) {
      if (std::ranges::count(given, "--" + name) > 0) found.emplace_back("--" + name, group.reason);
    }
  }
  return found;
}

double to_number(const char* flag, const std::string& text) {
  char* end = nullptr;
  const double value = std::strtod(text.c_str(), &end);
  if (text.empty() || *end != '\0' || !std::isfinite(value))
    fail("{}: expected a number, found '{}'", flag, text);
  return value;
}

/// Takes NAME:FILE, whose name may stand in single quotes.
std::pair<std::string, std::string> to_name_and_file(const std::string& spec) {
  const bool quoted = spec.starts_with('\'');
  const size_t end = quoted ? spec.find("':") : spec.rfind(':');
  if (end == std::string::npos || end == 0) fail("--loadInputs: expected NAME:FILE, found '{}'", spec);
  if (quoted) return {spec.substr(1, end - 1), spec.substr(end + 2)};
  return {spec.substr(0, end), spec.substr(end + 1)};
}

int choose_device(const std::string& text) {
  if (text.find_first_not_of("0123456789") != std::string::npos) return parse_device(text);
  return cuda_device_count() == 0 ? kHost : parse_device("cuda:" + (text.empty() ? "0" : text));
}

}  // namespace

void TrtexecArguments::declare(Flags& flags) {
  flags.option("--onnx", "FILE", onnx, "The model");
  flags.option("--loadEngine", "FILE", load_engine, "An engine file of Unbent's, instead");
  flags.option("--saveEngine", "FILE", save_engine, "Write an engine file");
  flags.flag("--fp16,--best", fp16, "Allow fp16-grade accuracy");
  flags.option("--timingCacheFile", "FILE", timing_cache, "Tune, and keep the results in this file");
  flags.option("--device", "N", device, "A GPU's index, or cpu (default: the first GPU if there is one)");
  flags.option("--plugins,--staticPlugins,--dynamicPlugins", "PATH", plugins,
               "Libraries of custom operators");
  flags.option("--shapes", "NAME:1x3x8,...", shapes,
               "Shapes to run, or a shape tensor's values (default: the profile's --optShapes)");
  flags.ordered("--minShapes", "NAME:1x3x8,...", profile_flags, "Shapes to tune for; never a limit");
  flags.ordered("--optShapes", "NAME:1x3x8,...", profile_flags, "The same (default: --maxShapes)");
  flags.ordered("--maxShapes", "NAME:1x3x8,...", profile_flags, "The same");
  flags.ordered("--profile", "N", profile_flags, "Starts a profile, of the three flags above that follow it");
  flags.option("--useProfile", "N", use_profile, "The profile to run (default: 0)");
  flags.option("--inputIOFormats", "fp16:chw,...", input_formats, "Types and layouts of raw input files");
  flags.option("--loadInputs", "NAME:FILE,...", load_inputs, "Raw, .npy or .pb inputs (default: made up)");
  flags.flag("--skipInference,--buildOnly", skip_inference, "Stop once the model is built");
  flags.option("--warmUp", "MS", warm_up_ms, "Time to run before measuring");
  flags.option("--duration", "SECONDS", duration, "Measure for at least this long; -1 is until Ctrl-C");
  flags.option("--iterations", "N", iterations, "Measure at least this many runs on each stream");
  flags.option("--infStreams,--streams", "N", streams, "Runs at once");
  flags.option("--percentile", "P,...", percentiles, "Percentiles to report");
  flags.flag("--dumpProfile", dump_profile, "Print the time of each kernel");
  flags.flag("--dumpOutput", dump_output, "Print the outputs");
  flags.flag("--dumpLayerInfo", dump_layers, "Print the optimised graph");
  flags.option("--exportProfile", "FILE", export_profile, "Write the time of each kernel as JSON");
  flags.option("--exportTimes", "FILE", export_times, "Write the time of each run as JSON");
  flags.option("--exportOutput", "FILE", export_output, "Write the outputs as JSON");
  flags.option("--exportLayerInfo", "FILE", export_layers, "Write the names of the steps as JSON");
  flags.flag("--verbose", verbose, "Log what the compiler does");
  for (const std::span<const Meaningless> groups : {std::span<const Meaningless>(kMeaningless), {kRefused}}) {
    for (const Meaningless& group : groups) {
      for (const std::string& name : split(group.names, ' ')) flags.tolerate("--" + name, tolerated);
    }
  }
  flags.footer("trtexec's other flags are accepted, each with a line that says why it has no effect.");
}

const std::string& TrtexecArguments::model_path() const {
  if (onnx.empty() && load_engine.empty()) fail("expected --onnx=FILE or --loadEngine=FILE");
  return load_engine.empty() ? onnx : load_engine;
}

SessionOptions TrtexecArguments::session_options() const {
  if (streams < 1 || streams > kMostStreams)
    fail("--infStreams: expected 1 to {}, found {}", kMostStreams, streams);
  SessionOptions options;
  if (fp16) options.precision = Precision::Fp16;
  if (verbose) options.log_severity = 0;
  options.tune = !timing_cache.empty();
  options.timing_cache = timing_cache;
  options.device = choose_device(device);
  options.plugins = plugins;
  return options;
}

NamedValues TrtexecArguments::input_files() const {
  NamedValues files;
  for (const std::string& list : load_inputs) {
    for (const std::string& spec : split(list, ',')) files.push_back(to_name_and_file(spec));
  }
  return files;
}

files::FileUses TrtexecArguments::file_uses() const {
  files::FileUses uses;
  uses.uses_options(session_options());
  save_engine.empty() ? uses.reads_model(model_path()) : uses.builds_engine(model_path(), save_engine);
  if (!load_engine.empty() && onnx != load_engine) uses.reads_model(onnx);
  for (const auto& [name, path] : input_files()) uses.reads("the input", path);
  uses.writes("--exportLayerInfo", export_layers);
  uses.writes("--exportProfile", export_profile);
  uses.writes("--exportTimes", export_times);
  uses.writes("--exportOutput", export_output);
  return uses;
}

double TrtexecArguments::duration_seconds() const {
  const double seconds = to_number("--duration", duration);
  if (seconds < 0 && seconds != -1) fail("--duration: expected seconds or -1, found {}", seconds);
  return seconds < 0 ? HUGE_VAL : seconds;
}

std::vector<double> TrtexecArguments::percentile_list() const {
  std::vector<double> list;
  for (const std::string& text : split(percentiles, ',')) {
    list.push_back(to_number("--percentile", text));
    if (list.back() < 0 || list.back() > 100) fail("--percentile: expected 0 to 100, found {}", text);
  }
  return list;
}

std::vector<std::string> TrtexecArguments::remarks() const {
  std::vector<std::string> lines;
  for (const auto& [name, advice] : find_given(kRefused, tolerated))
    fail("{} is not supported: {}", name, advice);
  for (const auto& [name, reason] : find_given(kMeaningless, tolerated))
    lines.push_back(fmt::format("{} has no effect: {}", name, reason));
  if (!onnx.empty() && !load_engine.empty())
    lines.emplace_back("--onnx has no effect: --loadEngine is given");
  if (!device.empty() && device != "cpu" && choose_device(device) == kHost)
    lines.emplace_back("--device has no effect: there is no GPU");
  return lines;
}

}  // namespace unbent::cli
