#include <unbent/c_api.h>
#include <unbent/generate.h>

#include <algorithm>
#include <deque>

#include "base/check.h"
#include "base/shape.h"
#include "onnx/read/tensor_proto.h"

struct unbent_session {
  unbent::Session session;
  std::deque<unbent::Shape> shapes;
  std::vector<unbent_port> inputs;
  std::vector<unbent_port> outputs;
};

struct unbent_results {
  std::vector<unbent::Datum> outputs;
  std::deque<std::vector<const char*>> strings;
  std::vector<unbent_tensor> tensors;
};

struct unbent_generator {
  unbent::Generator generator;
  std::optional<unbent::Tensor> tokens;
};

namespace unbent {
namespace {

thread_local std::string last_error;

unbent_status report(unbent_status status, const char* message) {
  last_error = message;
  return status;
}

/// No exception may reach C.
unbent_status attempt(FunctionRef<void()> work) {
  try {
    work();
    return UNBENT_OK;
  } catch (const Cancelled& error) {
    return report(UNBENT_CANCELLED, error.what());
  } catch (const Error& error) {
    return report(UNBENT_ERROR, error.what());
  } catch (const std::bad_alloc&) {
    return report(UNBENT_ERROR, "out of memory");
  } catch (const std::exception& error) {
    return report(UNBENT_INTERNAL_ERROR, error.what());
  }
}

/// `make` gives the object that `result` gets, or null on a failure.
template <class T, class Make>
unbent_status create(T** result, const Make& make) {
  if (result == nullptr) return report(UNBENT_ERROR, "the place for the result is null");
  *result = nullptr;
  return attempt([&] { *result = make().release(); });
}

template <class T>
T* not_null(T* pointer, std::string_view what) {
  if (pointer == nullptr) fail("{} is null", what);
  return pointer;
}

/// The fields that the caller's version of a struct lacks are zero.
template <class T>
T widened(const T* given) {
  T whole{};
  if (given == nullptr) return whole;
  if (given->struct_size < sizeof(size_t) || given->struct_size > sizeof(T)) {
    fail("struct_size is {}, but at most {} in version {} of the API", given->struct_size, sizeof(T),
         UNBENT_API_VERSION);
  }
  std::memcpy(&whole, given, given->struct_size);
  return whole;
}

SessionOptions to_options(const unbent_options& given) {
  SessionOptions options{.threads = given.threads,
                         .precision = given.fp16 != 0 ? Precision::Fp16 : Precision::Fp32,
                         .reference = given.reference != 0,
                         .memory_limit = given.memory_limit,
                         .skip_padding = given.skip_padding != 0};
  for (size_t i = 0; i < given.plugin_count; ++i) {
    options.plugins.emplace_back(
        not_null(not_null(given.plugins, "the list of plugins")[i], "a plugin's path"));
  }
  return options;
}

std::vector<unbent_port> to_ports(const std::vector<ValueInfo>& values, std::deque<Shape>& shapes) {
  std::vector<unbent_port> ports;
  for (const ValueInfo& value : values) {
    Shape& shape = shapes.emplace_back();
    for (const auto& dimension : value.shape.value_or(std::vector<ValueInfo::Dimension>())) {
      shape.push_back(std::holds_alternative<int64_t>(dimension) ? std::get<int64_t>(dimension) : -1);
    }
    ports.push_back({value.name.c_str(), value.dtype ? static_cast<int32_t>(*value.dtype) : 0,
                     value.shape ? static_cast<int32_t>(shape.size()) : -1, shape.data()});
  }
  return ports;
}

std::unique_ptr<unbent_session> wrap(Session session) {
  auto wrapper = std::make_unique<unbent_session>(std::move(session));
  wrapper->inputs = to_ports(wrapper->session.inputs(), wrapper->shapes);
  wrapper->outputs = to_ports(wrapper->session.outputs(), wrapper->shapes);
  return wrapper;
}

/// `role` is "input" or "output".
Datum from_c(const unbent_tensor& given, std::string_view role, std::string_view name) {
  if (given.dtype == 0) return {};
  const std::optional<DType> dtype = onnx::dtype_from_onnx(given.dtype);
  if (!dtype) fail("{} '{}': {} is not the number of a supported type", role, name, given.dtype);
  if (given.rank < 0 || given.rank > kMaxRank || (given.rank > 0 && given.shape == nullptr)) {
    fail("{} '{}': expected a shape of 0 to {} sizes", role, name, kMaxRank);
  }
  Shape shape(given.shape, given.shape + given.rank);
  const int64_t count = checked_count(shape);
  if (count == 0) return Tensor(*dtype, std::move(shape));
  if (given.data == nullptr) fail("{} '{}': its data is null", role, name);
  if (dtype != DType::String) return Tensor::view(*dtype, std::move(shape), given.data);
  std::vector<std::string> strings;
  for (const char* text : std::span(static_cast<const char* const*>(given.data), count))
    strings.emplace_back(not_null(text, "a string"));
  return Tensor::of_strings(std::move(shape), std::move(strings));
}

unbent_tensor to_c(const Datum& output, unbent_results& results) {
  if (std::holds_alternative<Sequence>(output)) fail("the model gives a sequence, which needs the C++ API");
  const auto* tensor = std::get_if<Tensor>(&output);
  if (tensor == nullptr) return {};
  unbent_tensor result{static_cast<int32_t>(tensor->dtype()), tensor->rank(), tensor->shape().data(),
                       tensor->data()};
  if (tensor->dtype() != DType::String) return result;
  std::vector<const char*>& strings = results.strings.emplace_back();
  for (const std::string* text : std::span(tensor->data<const std::string*>(), tensor->count())) {
    strings.push_back(text != nullptr ? text->c_str() : "");
  }
  result.data = static_cast<void*>(strings.data());
  return result;
}

Feed to_feed(const char* const* names, const unbent_tensor* inputs, size_t count) {
  Feed feed;
  for (size_t i = 0; i < count; ++i) {
    const char* name = not_null(not_null(names, "the list of names")[i], "an input's name");
    feed[name] = from_c(not_null(inputs, "the list of inputs")[i], "input", name);
  }
  return feed;
}

RunOptions to_options(const unbent_run_options& given) {
  RunOptions options{.timeout_seconds = given.timeout_seconds};
  if (given.interrupted != nullptr)
    options.interrupted = [given] { return given.interrupted(given.argument) != 0; };
  return options;
}

std::unique_ptr<unbent_results> run(const Session& session, const Feed& feed,
                                    const unbent_run_options& given) {
  if (given.output_buffers != nullptr && given.output_count == 0)
    fail("buffers need the names of their outputs");
  std::vector<std::string> names;
  Buffers buffers;
  for (size_t i = 0; i < given.output_count; ++i) {
    const std::string& name = names.emplace_back(
        not_null(not_null(given.output_names, "the list of outputs")[i], "an output's name"));
    if (given.output_buffers == nullptr || given.output_buffers[i].dtype == 0) continue;
    if (given.output_buffers[i].dtype == UNBENT_STRING)
      fail("output '{}': a buffer cannot take strings", name);
    if (!buffers.emplace(name, std::get<Tensor>(from_c(given.output_buffers[i], "output", name))).second)
      fail("output '{}' has two buffers", name);
  }
  auto results = std::make_unique<unbent_results>();
  results->outputs = session.run_into(feed, names, buffers, to_options(given));
  for (const Datum& output : results->outputs) results->tensors.push_back(to_c(output, *results));
  return results;
}

Prompt to_prompt(const unbent_tensor* input_ids, const unbent_tensor* mask, int64_t max_new_tokens) {
  if (not_null(input_ids, "input_ids")->dtype == 0) fail("input_ids is absent");
  Prompt prompt{.input_ids = std::get<Tensor>(from_c(*input_ids, "input", "input_ids")),
                .max_new_tokens = max_new_tokens};
  if (mask != nullptr && mask->dtype != 0)
    prompt.attention_mask = std::get<Tensor>(from_c(*mask, "input", "attention_mask"));
  return prompt;
}

std::map<std::string, std::string> to_names(const unbent_name_pair* pairs, size_t count) {
  std::map<std::string, std::string> names;
  for (size_t i = 0; i < count; ++i) {
    const auto& [key, value] = not_null(pairs, "a list of names")[i];
    names[not_null(key, "a name")] = not_null(value, "a name");
  }
  return names;
}

GenerateOptions to_options(const unbent_generate_options& given) {
  GenerateOptions options{
      .sampling = {.temperature = given.temperature, .top_k = given.top_k},
      .inputs = to_feed(given.input_names, given.inputs, given.input_count),
      .decoder = {to_names(given.names, given.name_count), to_names(given.caches, given.cache_count)}};
  for (size_t i = 0; i < given.eos_token_count; ++i)
    options.eos_token_ids.push_back(not_null(given.eos_token_ids, "the list of end tokens")[i]);
  if (given.pad_token_id != nullptr) options.pad_token_id = *given.pad_token_id;
  if (given.top_p != 0) options.sampling.top_p = given.top_p;
  if (given.repetition_penalty != 0) options.sampling.repetition_penalty = given.repetition_penalty;
  if (given.seed != nullptr) options.sampling.seed = *given.seed;
  if (given.prompt_piece != 0) options.prompt_piece = given.prompt_piece;
  return options;
}

template <class Owner, class T>
const T* element(const Owner* owner, std::vector<T> Owner::* list, size_t index) {
  return owner != nullptr && index < (owner->*list).size() ? &(owner->*list)[index] : nullptr;
}

}  // namespace
}  // namespace unbent

using namespace unbent;

uint32_t unbent_api_version() { return UNBENT_API_VERSION; }

const char* unbent_last_error() { return last_error.c_str(); }

unbent_status unbent_open(const char* path, const unbent_options* options, unbent_session** session) {
  return create(session, [&] {
    return wrap(Session::from_file(not_null(path, "the path"), to_options(widened(options))));
  });
}

unbent_status unbent_open_bytes(const void* bytes, size_t size, const unbent_options* options,
                                unbent_session** session) {
  return create(session, [&] {
    const std::string_view model(static_cast<const char*>(not_null(bytes, "the model")), size);
    const unbent_options given = widened(options);
    return wrap(given.borrow_bytes != 0 ? Session::from_borrowed_bytes(model, to_options(given))
                                        : Session::from_bytes(std::string(model), to_options(given)));
  });
}

void unbent_close(unbent_session* session) { delete session; }

size_t unbent_input_count(const unbent_session* session) {
  return session != nullptr ? session->inputs.size() : 0;
}

size_t unbent_output_count(const unbent_session* session) {
  return session != nullptr ? session->outputs.size() : 0;
}

const unbent_port* unbent_input(const unbent_session* session, size_t index) {
  return element(session, &unbent_session::inputs, index);
}

const unbent_port* unbent_output(const unbent_session* session, size_t index) {
  return element(session, &unbent_session::outputs, index);
}

unbent_status unbent_run(const unbent_session* session, const char* const* names, const unbent_tensor* inputs,
                         size_t count, const unbent_run_options* options, unbent_results** results) {
  return create(results, [&] {
    const Feed feed = to_feed(names, inputs, count);
    return run(not_null(session, "the session")->session, feed, widened(options));
  });
}

const unbent_tensor* unbent_result(const unbent_results* results, size_t index) {
  return element(results, &unbent_results::tensors, index);
}

void unbent_free_results(unbent_results* results) { delete results; }

unbent_status unbent_generate(const unbent_session* session, const unbent_tensor* input_ids,
                              const unbent_tensor* attention_mask, int64_t max_new_tokens,
                              const unbent_generate_options* options, unbent_generator** generator) {
  return create(generator, [&] {
    return std::make_unique<unbent_generator>(generate(not_null(session, "the session")->session,
                                                       to_prompt(input_ids, attention_mask, max_new_tokens),
                                                       to_options(widened(options))));
  });
}

unbent_status unbent_next_tokens(unbent_generator* generator, const unbent_run_options* options,
                                 const int64_t** tokens) {
  return attempt([&] {
    *not_null(tokens, "the place for the tokens") = nullptr;
    generator->tokens = not_null(generator, "the generator")->generator.next(to_options(widened(options)));
    if (generator->tokens) *tokens = generator->tokens->data<int64_t>();
  });
}

unbent_status unbent_resume(unbent_generator* generator, const unbent_tensor* input_ids,
                            const unbent_tensor* attention_mask, int64_t max_new_tokens) {
  return attempt([&] {
    not_null(generator, "the generator")
        ->generator.resume(to_prompt(input_ids, attention_mask, max_new_tokens));
  });
}

void unbent_free_generator(unbent_generator* generator) { delete generator; }
