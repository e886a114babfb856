// The thin native half of the package. `_native.pyi` gives its contract.
#include <sys/syscall.h>
#include <unbent/cancellable.h>
#include <unbent/engine.h>
#include <unbent/error_kinds.h>
#include <unbent/generate.h>
#include <unbent/stream.h>
#include <unistd.h>

#include <bit>

#include "builder.h"
#include "device.h"
#include "profile.h"
#include "values.h"

namespace unbent::python {
namespace {

struct Flag {
  std::atomic<bool> value = false;
};

std::vector<std::string> to_strings(nb::handle texts) {
  std::vector<std::string> strings;
  for (const nb::handle text : texts) strings.push_back(from_text(text));
  return strings;
}

template <class T>
std::optional<T> to_optional(nb::handle value) {
  return value.is_none() ? std::nullopt : std::optional(nb::cast<T>(value));
}

/// Views of arrays that `given` keeps alive.
std::map<std::string, Tensor> to_tensors(nb::handle given) {
  Lender lender;
  std::map<std::string, Tensor> tensors;
  for (const auto [name, value] : nb::cast<nb::dict>(given))
    tensors[from_text(name)] = std::get<Tensor>(lender.view_native(value));
  return tensors;
}

SessionOptions to_options(const nb::dict& given) {
  return {.threads = nb::cast<int>(given["threads"]),
          .precision = nb::cast<bool>(given["fp16"]) ? Precision::Fp16 : Precision::Fp32,
          .reference = nb::cast<bool>(given["reference"]),
          .memory_limit = nb::cast<size_t>(given["memory_limit"]),
          .log_severity = nb::cast<int>(given["log_severity"]),
          .tune = nb::cast<bool>(given["tune"]),
          .timing_cache = from_text(given["timing_cache"]),
          .device = nb::cast<int>(given["device"]),
          .tf32 = nb::cast<bool>(given["tf32"]),
          .skip_padding = nb::cast<bool>(given["skip_padding"]),
          .plugins = to_strings(given["plugins"]),
          .weights = {to_tensors(given["initializers"]), from_text(given["external_folder"]),
                      to_tensors(given["external_files"])},
          .seed = to_optional<uint64_t>(given["seed"])};
}

/// Runs Python's signal handlers, which belong to the main thread, and keeps what they raise.
bool signal_raised(std::exception_ptr& raised) {
  if (syscall(SYS_gettid) != getpid()) return false;
  const nb::gil_scoped_acquire acquire;
  if (!raised && PyErr_CheckSignals() != 0) raised = std::make_exception_ptr(nb::python_error());
  return raised != nullptr;
}

/// Gives work(options), which runs without the GIL and with options that heed signals.
template <class Work>
auto heeding_signals(RunOptions options, Work work) {
  std::exception_ptr raised;
  options.interrupted = [&raised] { return signal_raised(raised); };
  std::optional<decltype(work(options))> result;
  try {
    const nb::gil_scoped_release release;
    result.emplace(work(options));
  } catch (const std::exception&) {
    if (!raised) throw;
  }
  if (raised) std::rethrow_exception(raised);
  return std::move(*result);
}

/// The same for work that takes no options, such as a load.
template <class Work>
auto heeding_signals(Work work) {
  return heeding_signals({}, [&](const RunOptions& options) {
    std::optional<decltype(work())> result;
    cancellable(options, [&] { result.emplace(work()); });
    return std::move(*result);
  });
}

/// Python's bytes never change, and the binding keeps them and the options alive.
Session load(const nb::bytes& model, bool is_path, const nb::dict& given) {
  const SessionOptions options = to_options(given);
  const std::string_view bytes(model.c_str(), model.size());
  return heeding_signals([&] {
    return is_path ? Session::from_file(std::string(bytes), options)
                   : Session::from_borrowed_bytes(bytes, options);
  });
}

void build(nb::handle model, nb::handle engine, const nb::dict& given, nb::handle exercise) {
  const SessionOptions options = to_options(given);
  const std::string model_path = from_text(model);
  const std::string engine_path = from_text(engine);
  heeding_signals([&] {
    build_engine(model_path, engine_path, options, [&](const Session& session) {
      const nb::gil_scoped_acquire acquire;
      exercise(Session(session));
    });
    return true;
  });
}

nb::object shape_to_python(const ValueInfo& value) {
  if (!value.shape) return nb::none();
  nb::list sizes;
  for (const ValueInfo::Dimension& dimension : *value.shape) {
    const auto* size = std::get_if<int64_t>(&dimension);
    const auto* name = std::get_if<std::string>(&dimension);
    sizes.append(size != nullptr   ? nb::cast(*size)
                 : name != nullptr ? nb::object(to_text(*name))
                                   : nb::object(nb::none()));
  }
  return sizes;
}

nb::list declared(const std::vector<ValueInfo>& values) {
  nb::list list;
  for (const ValueInfo& value : values) {
    list.append(
        nb::make_tuple(to_text(value.name), value.dtype ? static_cast<int>(*value.dtype) : 0,
                       shape_to_python(value), value.is_sequence, value.is_optional,
                       value.labels ? to_python(value.labels->clone()).attr("tolist")() : nb::none()));
  }
  return list;
}

nb::tuple metadata(const Session& session) {
  const ModelMetadata& model = session.metadata();
  nb::dict properties;
  for (const auto& [key, value] : model.properties) properties[to_text(key)] = to_text(value);
  return nb::make_tuple(to_text(model.producer), to_text(model.graph_name), to_text(model.domain),
                        to_text(model.description), model.version, properties);
}

nb::tuple inspect(const Session& session) {
  const Inspection inspection = heeding_signals([&] { return session.inspect(); });
  nb::dict counts;
  for (const auto& [name, count] : inspection.operator_counts) counts[to_text(name)] = count;
  nb::list missed;
  for (const auto& [node, reason] : inspection.missed_attention)
    missed.append(nb::make_tuple(to_text(node), to_text(reason)));
  const auto listed = [](const std::vector<Inspection::HostStep>& steps) {
    nb::list list;
    for (const Inspection::HostStep& step : steps)
      list.append(nb::make_tuple(to_text(step.node), to_text(step.op)));
    return list;
  };
  nb::dict batching;
  for (const auto& [name, output] : inspection.batching.outputs)
    batching[to_text(name)] = to_text(output.summary);
  return nb::make_tuple(to_text(inspection.graph), counts, inspection.fused_attention, missed,
                        to_text(inspection.target), inspection.threads, listed(inspection.host_steps),
                        listed(inspection.plain_steps), to_text(inspection.padding), batching);
}

Feed to_feed(const nb::dict& values, nb::handle to_native, Lender& lender) {
  Feed feed;
  for (const auto [name, value] : values) {
    std::optional<Tensor> tensor = lender.try_view(value);
    feed[from_text(name)] = tensor ? Datum(std::move(*tensor)) : lender.view_native(to_native(name, value));
  }
  return feed;
}

template <class Work>
nb::list outputs_of(RunOptions options, Work work) {
  nb::list arrays;
  for (auto& output : heeding_signals(std::move(options), work)) arrays.append(to_python(std::move(output)));
  return arrays;
}

Buffers to_buffers(nb::handle places) {
  Buffers buffers;
  for (const nb::handle place : places) {
    if (nb::isinstance<Tensor>(place[1])) {
      buffers[from_text(place[0])] = nb::cast<Tensor>(place[1]);
      continue;
    }
    Shape shape;
    for (const nb::handle size : place[2]) shape.push_back(nb::cast<int64_t>(size));
    buffers[from_text(place[0])] = Tensor::view(static_cast<DType>(nb::cast<int>(place[1])), std::move(shape),
                                                std::bit_cast<const void*>(nb::cast<uintptr_t>(place[3])));
  }
  return buffers;
}

nb::list run(const Session& session, nb::handle names, const nb::dict& values, nb::handle to_native,
             const Flag* terminate, double timeout, uintptr_t stream, bool device_outputs, nb::handle places,
             const nb::dict& zipped, bool synchronize, Profile* profile) {
  Lender lender;
  const Feed feed = to_feed(values, to_native, lender);
  const std::vector<std::string> wanted = to_strings(names);
  const Buffers buffers = to_buffers(places);
  std::vector<Datum> outputs = heeding_signals(
      {.terminate = terminate != nullptr ? &terminate->value : nullptr,
       .timeout_seconds = timeout,
       .profile = profile != nullptr ? &profile->events : nullptr,
       .stream = stream,
       .device_outputs = device_outputs,
       .synchronize = synchronize},
      [&](const RunOptions& options) { return session.run_into(feed, wanted, buffers, options); });
  nb::list results;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const nb::object columns =
        zipped.empty()
            ? nb::none()
            : zipped.get(to_text(wanted.empty() ? session.outputs()[i].name : wanted[i]), nb::none());
    results.append(columns.is_none() ? to_python(std::move(outputs[i]))
                                     : zip_rows(nb::cast<nb::dict>(columns), std::get<Tensor>(outputs[i])));
  }
  return results;
}

Stream open_stream(const Session& session, const nb::dict& given) {
  std::map<std::string, int> axes;
  for (const auto [name, axis] : given) axes[from_text(name)] = nb::cast<int>(axis);
  return heeding_signals([&] { return session.stream(axes); });
}

nb::list push(Stream& stream, const nb::dict& values, nb::handle to_native) {
  Lender lender;
  const Feed feed = to_feed(values, to_native, lender);
  return outputs_of({}, [&](const RunOptions& options) { return stream.push(feed, options); });
}

nb::list finish(Stream& stream) {
  return outputs_of({}, [&](const RunOptions& options) { return stream.finish(options); });
}

nb::list output_axes(const Stream& stream) {
  nb::list axes;
  for (const std::optional<int>& axis : stream.output_axes())
    axes.append(axis ? nb::cast(*axis) : nb::none());
  return axes;
}

std::map<std::string, std::string> to_names(nb::handle given) {
  std::map<std::string, std::string> names;
  for (const auto [key, value] : nb::cast<nb::dict>(given)) names[from_text(key)] = from_text(value);
  return names;
}

Prompt to_prompt(const nb::tuple& given, Lender& lender) {
  Prompt prompt{.input_ids = std::get<Tensor>(lender.view_native(given[0])),
                .max_new_tokens = nb::cast<int64_t>(given[2])};
  if (!given[1].is_none()) prompt.attention_mask = std::get<Tensor>(lender.view_native(given[1]));
  return prompt;
}

Generator start_generator(const Session& session, const nb::tuple& first, const nb::dict& given,
                          const nb::dict& values, nb::handle to_native) {
  Lender lender;
  const Prompt prompt = to_prompt(first, lender);
  GenerateOptions options{.pad_token_id = to_optional<int64_t>(given["pad_token_id"]),
                          .sampling = {.temperature = to_optional<double>(given["temperature"]),
                                       .top_k = nb::cast<int64_t>(given["top_k"]),
                                       .top_p = to_optional<double>(given["top_p"]),
                                       .repetition_penalty = nb::cast<double>(given["repetition_penalty"]),
                                       .seed = to_optional<uint64_t>(given["seed"])},
                          .inputs = to_feed(values, to_native, lender),
                          .decoder = {to_names(given["names"]), to_names(given["caches"])},
                          .prompt_piece = nb::cast<int64_t>(given["prompt_piece"])};
  for (const nb::handle token : given["eos_token_ids"])
    options.eos_token_ids.push_back(nb::cast<int64_t>(token));
  return heeding_signals(
      {}, [&](const RunOptions& limits) { return generate(session, prompt, options, limits); });
}

nb::object next_tokens(Generator& generator, const Flag* terminate, double timeout) {
  std::optional<Tensor> tokens = heeding_signals(
      {.terminate = terminate != nullptr ? &terminate->value : nullptr, .timeout_seconds = timeout},
      [&](const RunOptions& options) { return generator.next(options); });
  return tokens ? to_python(std::move(*tokens)) : nb::none();
}

void resume(Generator& generator, const nb::tuple& prompt) {
  Lender lender;
  generator.resume(to_prompt(prompt, lender));
}

void set_error(const char* type, std::string_view message) {
  // A message may quote any bytes from a file.
  const nb::object text = nb::steal(
      PyUnicode_DecodeUTF8(message.data(), static_cast<Py_ssize_t>(message.size()), "backslashreplace"));
  PyErr_SetObject(nb::module_::import_("unbent._errors").attr(type).ptr(), text.ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Cancelled& error) {
    set_error("Cancelled", error.what());
  } catch (const NoSuchFile& error) {
    set_error("NoSuchFile", error.what());
  } catch (const UnreadableModel& error) {
    set_error("InvalidProtobuf", error.what());
  } catch (const MissingInput& error) {
    set_error("MissingInput", error.what());
  } catch (const InvalidArgument& error) {
    set_error("InvalidArgument", error.what());
  } catch (const Error& error) {
    set_error("Failure", error.what());
  } catch (const InternalError& error) {
    set_error("InternalError", error.what());
  }
}

void define(nb::module_& module) {
  // Daemon threads and tracebacks may rightly hold a session at exit.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  module.attr("version") = UNBENT_VERSION;
  define_device(module);
  define_profile(module);
  define_builder(module.def_submodule("builder"));

  module.def("build_engine", build);
  module.def("bfloat16_for_dlpack", bfloat16_for_dlpack);
  module.def("bfloat16_from_dlpack", bfloat16_from_dlpack);

  nb::class_<Flag>(module, "Flag")
      .def(nb::init<>())
      .def_prop_rw(
          "value", [](const Flag& flag) { return flag.value.load(); },
          [](Flag& flag, bool value) { flag.value = value; });

  nb::class_<Stream>(module, "Stream")
      .def("push", push)
      .def("finish", finish)
      .def("reset", &Stream::reset)
      .def("delay", &Stream::delay)
      .def("output_axes", output_axes);

  nb::class_<Generator>(module, "Generator")
      .def("next", next_tokens, nb::arg("terminate").none(), nb::arg("timeout"))
      .def("resume", resume);

  nb::class_<Session>(module, "Session")
      .def_static("load", load, nb::keep_alive<0, 1>(), nb::keep_alive<0, 3>())
      .def("inputs", [](const Session& session) { return declared(session.inputs()); })
      .def("overridable_inputs",
           [](const Session& session) { return declared(session.overridable_inputs()); })
      .def("outputs", [](const Session& session) { return declared(session.outputs()); })
      .def("infer_outputs",
           [](const Session& session) {
             return declared(heeding_signals([&] { return session.infer_outputs(); }));
           })
      .def("metadata", metadata)
      .def("inspect", inspect)
      .def("stream", open_stream, nb::keep_alive<0, 1>())
      .def("generate", start_generator, nb::keep_alive<0, 1>())
      .def("run", run, nb::arg("names"), nb::arg("feed"), nb::arg("to_native"), nb::arg("terminate").none(),
           nb::arg("timeout"), nb::arg("stream"), nb::arg("device_outputs"), nb::arg("buffers"),
           nb::arg("zipped"), nb::arg("synchronize") = true, nb::arg("profile").none() = nb::none());
}

}  // namespace
}  // namespace unbent::python

NB_MODULE(_native, module) { unbent::python::define(module); }
