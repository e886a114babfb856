#pragma once

#include <unbent/error.h>
#include <unbent/tensor.h>

#include <atomic>
#include <functional>
#include <map>
#include <optional>

namespace unbent {

enum class Precision : uint8_t {
  Fp32,
  /// Operands of products and convolutions may be narrowed to fp16-grade accuracy.
  Fp16,
};

/// The machine's CUDA GPUs; 0 if a session can use none, for which `expect_cuda_device` gives the cause.
int cuda_device_count();

/// The device that "cpu", "cuda" or "cuda:N" names. Throws Error for any other text.
int parse_device(std::string_view name);

/// Weights that the caller gives beside a model. Their memory is shared, and must stay as it is while the
/// session or a stream of it lives.
struct SuppliedWeights {
  /// In place of the main graph's initializers of these names, whose dtypes and shapes they must have.
  std::map<std::string, Tensor> initializers;
  /// Where the files of external data are, in place of the model's own folder.
  std::string folder;
  /// The bytes of such files, by the locations that the model gives.
  std::map<std::string, Tensor> files;

  bool empty() const { return initializers.empty() && folder.empty() && files.empty(); }
};

struct SessionOptions {
  /// 0 means as many as the process's affinity and cgroup allow.
  int threads = 0;
  Precision precision = Precision::Fp32;
  /// Run every operator's plain definition, with no rewrite and no tuned kernel.
  bool reference = false;
  /// Bytes that the tensors of one run may take; 0 means what the machine or cgroup has.
  size_t memory_limit = 0;
  /// 0 verbose, 1 info, 2 warning, 3 error, 4 fatal. Messages go to standard error.
  int log_severity = 2;
  /// Time candidate tilings on the first run of each shape, and keep the fastest.
  bool tune = false;
  /// File that holds tuning results. Empty means $UNBENT_TIMING_CACHE, or none.
  std::string timing_cache;
  /// kHost, or the index of a CUDA GPU.
  int device = kHost;
  /// On a GPU, fp32 products and convolutions may round their operands to TF32.
  bool tf32 = false;
  /// Outputs with a row for each position, such as hidden states, get zeros where the attention's mask hides
  /// it, so that those rows need not be computed. Not with `reference`.
  bool skip_padding = false;
  /// Tuning results in memory, as the text of a timing cache. Read at load and kept up to date while
  /// tuning. An engine file supplies its own where this is null or empty.
  std::shared_ptr<std::string> timings;
  /// Shared libraries of custom operators, or folders of them. No other is ever loaded.
  std::vector<std::string> plugins;
  SuppliedWeights weights;
  /// Makes the random operators that have no seed of their own repeat from session to session.
  std::optional<uint64_t> seed;
};

/// One execution of one kernel.
struct KernelEvent {
  /// The same for every execution of the same step of a program.
  int64_t step = 0;
  std::string kernel;
  /// The model's nodes that the kernel computes.
  std::vector<std::string> sources;
  double start_seconds = 0;
  double seconds = 0;
  double flops = 0;
};

struct RunOptions {
  /// Set from any thread, or from a signal handler, to stop the run with Cancelled.
  const std::atomic<bool>* terminate = nullptr;
  /// Asked on the calling thread about every 50 ms of a long run; true stops it with Cancelled.
  std::function<bool()> interrupted;
  /// 0 means none.
  double timeout_seconds = 0;
  /// If set, receives an event for each kernel that runs.
  std::vector<KernelEvent>* profile = nullptr;
  /// On a GPU: the CUDA stream that makes the inputs that lie there, and uses the outputs that stay
  /// there. The run follows the work that is already on it.
  uintptr_t stream = 0;
  /// On a GPU: leave the outputs there.
  bool device_outputs = false;
  /// On a GPU: if false, and no output goes to the host, the run may return before it is finished. What is
  /// put on `stream` afterwards follows it.
  bool synchronize = true;
};

/// An input or output as the model declares it.
struct ValueInfo {
  /// Unknown, fixed or named.
  using Dimension = std::variant<std::monostate, int64_t, std::string>;

  std::string name;
  /// Missing only for an output whose type the file leaves out.
  std::optional<DType> dtype;
  /// Missing if the rank is not declared. For a sequence, the shape of its elements.
  std::optional<std::vector<Dimension>> shape;
  bool is_sequence = false;
  bool is_optional = false;
  /// For an input that is a map and the output of a ZipMap, which are given as a matrix with a row for each
  /// map: the int64 or string key of each column. Empty if a row has all of a map's values, sorted by key.
  std::optional<Tensor> labels;
};

struct ModelMetadata {
  std::string producer;
  std::string graph_name;
  std::string domain;
  std::string description;
  int64_t version = 0;
  std::map<std::string, std::string> properties;
};

using Feed = std::map<std::string, Datum>;

/// What the graph proves about feeds that are joined along axis 0 into one batch, in which the shorter may
/// get zeros at their end: see docs/serving.md.
struct Batching {
  struct Output {
    /// False if the graph shows that other rows may change a row's answer. True is no proof where an op
    /// cannot be followed, and `summary` then says so.
    bool joins_rows = true;
    /// Padding leaves a feed's answer as it is if, for any one of these lists, the inputs in it are all ones.
    std::vector<std::vector<std::string>> masks;
    /// Those that padding makes longer.
    std::vector<int> length_axes;
    /// For people.
    std::string summary;
  };

  /// Empty unless every input has an open first axis.
  std::map<std::string, Output> outputs;
  /// By input, the axes that may be padded. They all have one size in a feed.
  std::map<std::string, std::vector<int>> length_axes;
  /// Whether a feed of tensors is one that `joins_rows`, or `masks`, was proved for. It must hold for each
  /// feed and for the batch.
  std::function<bool(const Feed&)> covers_rows, covers_lengths;
};

/// What the compiler made of a model.
struct Inspection {
  struct Miss {
    std::string node;
    std::string reason;
  };

  /// A step of a GPU session that runs on the host, and the types of what is copied for it.
  struct HostStep {
    std::string node;
    std::string op;
    std::vector<std::string> downloads;
    std::vector<std::string> uploads;
  };

  struct Value {
    /// Unique in a stage; -1 for a constant.
    int id = -1;
    std::string type;
  };

  /// A region is a list of nodes: first its "Parameters", and last its "Yield".
  struct Node {
    std::string op;
    std::string attributes;
    std::vector<Value> inputs;
    std::vector<Value> outputs;
    /// The model's nodes that it computes.
    std::vector<std::string> sources;
    /// Whether it only looks at its input in another way.
    bool is_view = false;
    std::vector<std::vector<Node>> regions;
  };

  /// The optimised graph as text, and as a region for each stage.
  std::string graph;
  std::vector<std::vector<Node>> stages;
  std::map<std::string, int> operator_counts;
  int fused_attention = 0;
  std::vector<Miss> missed_attention;
  std::vector<HostStep> host_steps;
  /// The steps of a CPU session that have no kernel, and run their op's plain definition. Nothing is copied.
  std::vector<HostStep> plain_steps;
  /// The instruction set that the kernels use.
  std::string target;
  int threads = 0;
  /// Whether the masked rows of a padded batch are skipped, or else why not. Empty if there are none to see.
  std::string padding;
  Batching batching;
};

/// The caller's own memory for outputs, by their names.
using Buffers = std::map<std::string, Tensor>;

class Stream;

/// A compiled model. Any number of threads may run one session at once.
class Session {
 public:
  /// Both take an ONNX or engine file, and throw Error if it is malformed or uses an unsupported operator.
  static Session from_file(const std::string& path, const SessionOptions& options = {});
  static Session from_bytes(std::string bytes, const SessionOptions& options = {});
  /// As `from_bytes`, with no copy. The bytes must stay as they are while the session or a stream of it
  /// lives.
  static Session from_borrowed_bytes(std::string_view bytes, const SessionOptions& options = {});

  /// Inputs that have no default value.
  const std::vector<ValueInfo>& inputs() const;
  /// Inputs that have an initializer as their default; a feed may override them.
  const std::vector<ValueInfo>& overridable_inputs() const;
  const std::vector<ValueInfo>& outputs() const;
  /// As `outputs`, with the types and sizes that the file leaves open and the inputs' declarations decide.
  /// Reads the whole graph on each call.
  std::vector<ValueInfo> infer_outputs() const;
  const ModelMetadata& metadata() const;
  /// Fp16 if the options or an engine file say so.
  Precision precision() const;
  Inspection inspect() const;

  /// Computes the named outputs, or all of them in order if `names` is empty. The feed needs every input
  /// even so. Inputs are never changed; outputs are dense and share memory with nothing else.
  std::vector<Datum> run(const Feed& feed, const std::vector<std::string>& names = {},
                         const RunOptions& options = {}) const;

  /// As `run`, but an output that has a buffer is written there, and its result is that buffer. A buffer is
  /// dense, on the host, of the output's dtype and shape, and holds no strings. One that overlaps an input or
  /// another buffer is written last, in the order of `names`; after an error, any other may be half written.
  /// But a decoder's cache whose buffer starts where its past does is updated in place, and may have the
  /// past's strides: see docs/models.md. A session on a GPU takes buffers there too: see docs/cuda.md.
  std::vector<Datum> run_into(const Feed& feed, const std::vector<std::string>& names, const Buffers& buffers,
                              const RunOptions& options = {}) const;

  /// Takes the time axis of each input that will come in chunks; see <unbent/stream.h>. Throws Error,
  /// naming the node, if the model needs the whole input.
  Stream stream(const std::map<std::string, int>& time_axes) const;

 private:
  friend class EngineBuilder;

  struct Impl;
  explicit Session(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<Impl> impl_;
};

}  // namespace unbent
