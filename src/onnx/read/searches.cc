#include "onnx/read/searches.h"

#include <algorithm>

#include "onnx/import/operators/control_flow.h"
#include "onnx/import/operators/searches.h"
#include "onnx/import/unread.h"

namespace unbent::onnx {
namespace {

using namespace search;
using Nodes = std::vector<SourceNode>;

struct Signature {
  std::string_view name;
  int inputs;
  /// Besides those that all have.
  std::string_view attributes;
  /// How many of its outputs are supported.
  size_t outputs;
};

constexpr std::string_view kCommonAttributes =
    "decoder decoder_start_token_id encoder eos_token_id init_decoder model_type no_repeat_ngram_size "
    "pad_token_id vocab_size";

constexpr Signature kSignatures[] = {
    {"GreedySearch", 7, "", 1},
    {"Sampling", 9, "custom filter_value min_tokens_to_keep presence_penalty temperature top_p", 1},
    {"BeamSearch", 12, "early_stopping", 3},
    {"WhisperBeamSearch", 15,
     "beginning_timestamp_token_id early_stopping no_speech_token_id no_timestamps_token_id "
     "start_of_lm_token_id transcribe_token_id translate_token_id",
     3},
};

/// The inputs of the searches with no beams.
constexpr Input kGreedyInputs[] = {
    kSource,        kMaxLength,    kMinLength, kRepetitionPenalty, kVocabularyMask, kFirstTokenMask,
    kAttentionMask, kPresenceMask, kSeed};

const Signature* signature_of(const SourceNode& node) {
  return std::ranges::find(kSignatures, node.op_type, &Signature::name);
}

ValueIds operator+(ValueIds left, const ValueIds& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

ValueIds part(const ValueIds& ids, size_t first, size_t count) {
  return {ids.data() + first, ids.data() + first + count};
}

/// Minus 1 for a size that is not fixed.
std::vector<int64_t> fixed_sizes(const ValueInfo& declared) {
  std::vector<int64_t> sizes;
  for (const auto& size : declared.shape.value_or(std::vector<ValueInfo::Dimension>()))
    sizes.push_back(std::holds_alternative<int64_t>(size) ? std::get<int64_t>(size) : -1);
  return sizes;
}

class SearchExpander {
 public:
  SearchExpander(Model& model, SourceNode& node, Nodes& nodes)
      : model_(model), node_(node), nodes_(nodes), has_beams_(node.op_type.ends_with("BeamSearch")) {}

  void run() {
    read_node();
    const ValueIds prompt = add(nodes_, import_prompt, {}, 2);
    const ValueIds start = kind_ == kDecoderOnly ? start_decoder(prompt[0]) : encode(prompt[0], prompt[1]);
    Progress progress{.states = add(nodes_, import_begin, {start.empty() ? repeated(prompt[0]) : prompt[0]},
                                    has_beams_ ? kStates : kBeamScores)};
    if (start.empty()) {
      progress.states = progress.states + empty_caches(progress.states[kTokens]);
    } else {
      progress = step(nodes_, progress.states, start);
      nodes_.back().attributes.push_back({"before_loop"});
    }
    const ValueIds ends = add_loop(progress, /*has_started=*/!start.empty());
    add_into(nodes_, import_finish, part(ends, 0, has_beams_ ? kStates : kBeamScores),
             part(node_.outputs, 0, 2));
    add_into(nodes_, import_all_scores, {prompt[0], ends.back(), progress.scores}, {node_.outputs[2]});
  }

 private:
  using Import = void (*)(Context&);

  struct Progress {
    ValueId goes_on = kAbsent;
    /// With the caches.
    ValueIds states;
    ValueId scores = kAbsent;
  };

  void read_node() {
    const Signature& signature = *signature_of(node_);
    refuse_unread(model_, node_,
                  {signature.inputs, fmt::format("{} {}", kCommonAttributes, signature.attributes)});
    for (size_t i = signature.outputs; i < node_.outputs.size(); ++i) {
      if (node_.outputs[i] != kAbsent)
        fail("output {} ('{}') is not supported", i, model_.values[node_.outputs[i]].name);
    }
    node_.outputs.resize(3, kAbsent);
    // Else the nodes that stand for it would be known by outputs that the file does not have.
    if (node_.name.empty() && node_.outputs[0] != kAbsent) node_.name = model_.values[node_.outputs[0]].name;
    read_kind();
    for (size_t i = 0; i < node_.inputs.size(); ++i) {
      if (node_.inputs[i] == kAbsent) continue;
      const size_t place = has_beams_ ? i : size_t{kGreedyInputs[i]};
      const bool is_unread = kind_ == kWhisper
                                 ? place == kAttentionMask || (place > kTimestamps && place < kTemperature)
                                 : place >= kDecoderPrompt && place <= kTemperature;
      if (is_unread)
        fail("input {} ('{}') is not supported with model_type {}", i, model_.values[node_.inputs[i]].name,
             kind_);
      inputs_[place] = node_.inputs[i];
    }
    decoder_ = take_graph("decoder");
    for (const Port& input : decoder_.inputs) {
      if (input.declared.name == "past_sequence_length")
        fail(
            "a decoder whose past and present share a buffer is not supported; convert the model for the "
            "CPU");
    }
    caches_ = std::max<size_t>(decoder_.outputs.size(), 1) - 1;
    if (caches_ == 0)
      fail("expected a decoder that gives logits and caches, found {} outputs", decoder_.outputs.size());
  }

  void read_kind() {
    const bool is_whisper = node_.op_type == "WhisperBeamSearch";
    if (node_.find("model_type") == nullptr)
      node_.attributes.push_back({"model_type", int64_t{is_whisper ? kWhisper : kDecoderOnly}});
    const auto* kind = std::get_if<int64_t>(&node_.find("model_type")->content);
    const int64_t most = has_beams_ ? kWhisper : kDecoderOnly;
    if (kind == nullptr || *kind < 0 || *kind > most)
      fail("attribute 'model_type' must be from 0 to {}", most);
    kind_ = *kind;
    const std::string_view unused = kind_ == kDecoderOnly ? "encoder" : "init_decoder";
    if (node_.find(unused) != nullptr)
      fail("attribute '{}' is not supported with model_type {}", unused, kind_);
  }

  SourceGraph take_graph(std::string_view role) {
    const auto found = std::ranges::find(node_.graphs, role, &SourceGraph::role);
    if (found == node_.graphs.end()) fail("attribute '{}' is missing, or is not a graph", role);
    return std::move(*found);
  }

  ValueIds new_values(size_t count) {
    ValueIds ids;
    while (ids.size() < count) ids.push_back(model_.add_value("..."));
    return ids;
  }

  void add_into(Nodes& nodes, Import import, const ValueIds& operands, ValueIds outputs) {
    nodes.push_back({.op_type = node_.op_type,
                     .name = node_.name,
                     .opset = node_.opset,
                     .import = import,
                     .inputs = inputs_ + operands,
                     .outputs = std::move(outputs),
                     .attributes = node_.attributes});
  }

  ValueIds add(Nodes& nodes, Import import, const ValueIds& operands, size_t outputs) {
    add_into(nodes, import, operands, new_values(outputs));
    return nodes.back().outputs;
  }

  ValueId repeated(ValueId rows) { return add(nodes_, import_repeat, {rows}, 1)[0]; }

  /// Inlines a graph, and gives its outputs.
  static ValueIds call(Nodes& nodes, SourceGraph& graph, const ValueIds& arguments, size_t outputs) {
    if (graph.inputs.size() != arguments.size() || graph.outputs.size() != outputs) {
      fail("expected {} inputs and {} outputs in '{}', found {} and {}", arguments.size(), outputs,
           graph.role, graph.inputs.size(), graph.outputs.size());
    }
    for (size_t i = 0; i < arguments.size(); ++i)
      nodes.push_back({.op_type = "Identity", .inputs = {arguments[i]}, .outputs = {graph.inputs[i].id}});
    std::ranges::move(graph.nodes, std::back_inserter(nodes));
    ValueIds results;
    for (const Port& output : graph.outputs) results.push_back(output.id);
    return results;
  }

  /// As in ONNX Runtime, all are like the first.
  ValueIds empty_caches(ValueId tokens) {
    const ValueInfo& present = decoder_.outputs[1].declared;
    ValueIds caches(caches_, add(nodes_, import_empty_cache, {tokens}, 1)[0]);
    nodes_.back().attributes.push_back({"shape", fixed_sizes(present)});
    nodes_.back().attributes.push_back({"dtype", static_cast<int64_t>(present.dtype.value_or(DType::F32))});
    return caches;
  }

  /// Gives the first logits and caches, or nothing if that is left to the loop.
  ValueIds start_decoder(ValueId tokens) {
    if (node_.find("init_decoder") == nullptr) return {};
    SourceGraph graph = take_graph("init_decoder");
    const ValueIds caches = empty_caches(tokens);
    const ValueIds feed = add(nodes_, import_feed, {tokens, caches[0]}, 3);
    nodes_.back().attributes.push_back({"before_loop"});
    return call(nodes_, graph, feed + caches, 1 + caches_);
  }

  /// The same. An encoder gives the caches of cross attention, and may give logits, its hidden states and the
  /// other caches before them. As in ONNX Runtime, names tell which inputs the decoder has.
  ValueIds encode(ValueId tokens, ValueId mask) {
    SourceGraph graph = take_graph("encoder");
    const bool starts = graph.outputs.size() > caches_;
    ValueIds arguments = {inputs_[kSource]};
    if (kind_ != kWhisper) arguments.push_back(mask);
    if (graph.inputs.size() > arguments.size()) arguments.push_back(tokens);
    const ValueIds results = call(nodes_, graph, arguments, starts ? 2 + 2 * caches_ : caches_);
    for (size_t i = 1; i + 2 * caches_ < decoder_.inputs.size(); ++i) {
      const std::string& name = decoder_.inputs[i].declared.name;
      const ValueId source = name == "encoder_input_ids"                 ? inputs_[kSource]
                             : name == "encoder_attention_mask"          ? mask
                             : name == "encoder_hidden_states" && starts ? results[1]
                                                                         : kAbsent;
      if (source == kAbsent) fail("nothing is known to feed the decoder's input '{}'", name);
      from_source_.push_back(repeated(source));
    }
    for (const ValueId cache : part(results, results.size() - caches_, caches_))
      cross_caches_.push_back(repeated(cache));
    return starts ? ValueIds{results[0]} + part(results, 2, caches_) : ValueIds();
  }

  /// `decoded` has logits and caches.
  Progress step(Nodes& nodes, const ValueIds& states, const ValueIds& decoded) {
    const size_t count = states.size() + caches_;
    const ValueIds next =
        add(nodes, import_step, ValueIds{decoded[0]} + states + part(decoded, 1, caches_), count + 2);
    return {next.front(), part(next, 1, count), next.back()};
  }

  /// Gives the last states, and the scores of each step.
  ValueIds add_loop(const Progress& first, bool has_started) {
    SourceGraph body;
    const ValueIds params = new_values(2 + first.states.size());
    const ValueIds states = part(params, 2, first.states.size() - caches_);
    const ValueIds caches = part(params, params.size() - caches_, caches_);
    const ValueIds feed =
        add(body.nodes, import_feed, {states[kTokens], caches[0]}, kind_ == kDecoderOnly ? 3 : 1);
    // As in ONNX Runtime, a decoder that follows an encoder and could take more than one token gets them all.
    const std::vector<int64_t> sizes =
        decoder_.inputs.empty() ? Shape() : fixed_sizes(decoder_.inputs[0].declared);
    const bool takes_all = kind_ != kDecoderOnly && (sizes.size() != 2 || sizes[1] != 1);
    if (has_started || kind_ != kDecoderOnly)
      body.nodes.back().attributes.push_back({takes_all ? "all_tokens" : "one_token"});
    const Progress next =
        step(body.nodes, states,
             call(body.nodes, decoder_, feed + from_source_ + caches + cross_caches_, 1 + caches_));
    for (const ValueId id : params) body.inputs.push_back({id});
    for (const ValueId id : ValueIds{next.goes_on} + next.states + ValueIds{next.scores})
      body.outputs.push_back({id});
    nodes_.push_back({.op_type = node_.op_type,
                      .name = node_.name,
                      .opset = node_.opset,
                      .import = import_loop,
                      .control = Control::Loop,
                      .inputs = ValueIds{kAbsent, first.goes_on} + first.states,
                      .outputs = new_values(first.states.size() + 1)});
    nodes_.back().graphs.push_back(std::move(body));
    return nodes_.back().outputs;
  }

  Model& model_;
  SourceNode& node_;
  Nodes& nodes_;
  bool has_beams_;
  int64_t kind_ = kDecoderOnly;
  ValueIds inputs_ = ValueIds(kOperands, kAbsent);
  SourceGraph decoder_;
  /// How many the decoder continues.
  size_t caches_ = 0;
  /// The decoder's inputs that never change, which come before its caches and after them.
  ValueIds from_source_, cross_caches_;
};

}  // namespace

bool is_search(const SourceNode& node) {
  return node.domain == "com.microsoft" && signature_of(node) != std::end(kSignatures);
}

void expand_search(Model& model, SourceNode& node, Nodes& nodes) { SearchExpander(model, node, nodes).run(); }

}  // namespace unbent::onnx
