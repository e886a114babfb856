#include <fmt/core.h>

#include "cli/json.h"
#include "cli/labels.h"
#include "cli/model.h"
#include "cli/page.h"
#include "cli/subcommands.h"

namespace unbent::cli {
namespace {

Json to_json(const ValueInfo::Dimension& dimension) {
  if (const auto* size = std::get_if<int64_t>(&dimension)) return *size;
  if (const auto* name = std::get_if<std::string>(&dimension)) return *name;
  return nullptr;
}

Json to_json(const std::vector<ValueInfo>& values) {
  Json list = Json::array();
  for (const ValueInfo& value : values) {
    Json entry{{"name", value.name}, {"dtype", nullptr}, {"shape", nullptr}};
    if (value.dtype) entry["dtype"] = name_of(*value.dtype);
    if (value.shape) {
      entry["shape"] = Json::array();
      for (const ValueInfo::Dimension& dimension : *value.shape) entry["shape"].push_back(to_json(dimension));
    }
    if (value.is_sequence) entry["sequence"] = true;
    if (value.is_optional) entry["optional"] = true;
    if (value.labels) entry["labels"] = labels_to_json(*value.labels);
    list.push_back(std::move(entry));
  }
  return list;
}

std::string type_text(const ValueInfo& value) {
  std::string sizes = value.shape ? "" : "...";
  for (const ValueInfo::Dimension& dimension : value.shape.value_or(std::vector<ValueInfo::Dimension>())) {
    const Json size = to_json(dimension);
    if (!sizes.empty()) sizes += ", ";
    sizes += size.is_null() ? "?" : size.is_string() ? size.get<std::string>() : size.dump();
  }
  return fmt::format("{}{}{}[{}]", value.is_optional ? "optional " : "",
                     value.is_sequence ? "sequence of " : "", value.dtype ? name_of(*value.dtype) : "?",
                     sizes);
}

void print_values(const char* title, const std::vector<ValueInfo>& values) {
  if (!values.empty()) fmt::print("{}\n", title);
  for (const ValueInfo& value : values) {
    fmt::print("  {}: {}{}\n", value.name, type_text(value),
               value.labels ? ", labelled " + to_text(labels_to_json(*value.labels)) : "");
  }
}

void print_text(const Session& session, const Inspection& inspection) {
  print_values("inputs", session.inputs());
  print_values("inputs with defaults", session.overridable_inputs());
  print_values("outputs", session.outputs());
  fmt::print("\n{}\n", inspection.graph);
  fmt::print("operators:");
  for (const auto& [name, count] : inspection.operator_counts) fmt::print(" {} {},", count, name);
  fmt::print(" on {} with {} threads\n", inspection.target, inspection.threads);
  fmt::print("attention: {} fused, {} missed\n", inspection.fused_attention,
             inspection.missed_attention.size());
  for (const Inspection::Miss& miss : inspection.missed_attention)
    fmt::print("  {}: {}\n", miss.node, miss.reason);
  if (!inspection.padding.empty()) fmt::print("padding: {}\n", inspection.padding);
  if (!inspection.batching.outputs.empty()) fmt::print("batching:\n");
  for (const auto& [name, output] : inspection.batching.outputs)
    fmt::print("  {}: {}\n", name, output.summary);
  fmt::print("steps with no kernel: {}\n", inspection.plain_steps.size());
  for (const Inspection::HostStep& step : inspection.plain_steps)
    fmt::print("  {}: {}\n", step.node, step.op);
  if (!inspection.host_steps.empty()) fmt::print("on the host:\n");
  for (const Inspection::HostStep& step : inspection.host_steps) {
    fmt::print("  {}: {}\n", step.node, step.op);
    for (const std::string& type : step.downloads) fmt::print("    downloads {}\n", type);
    for (const std::string& type : step.uploads) fmt::print("    uploads {}\n", type);
  }
}

void print_report(const Session& session, const Inspection& inspection) {
  Json missed = Json::array();
  for (const Inspection::Miss& miss : inspection.missed_attention) {
    missed.push_back({{"node", miss.node}, {"reason", miss.reason}});
  }
  Json on_host = Json::array();
  for (const auto& [node, op, downloads, uploads] : inspection.host_steps) {
    on_host.push_back({{"node", node}, {"operator", op}, {"downloads", downloads}, {"uploads", uploads}});
  }
  Json plain = Json::array();
  for (const Inspection::HostStep& step : inspection.plain_steps)
    plain.push_back({{"node", step.node}, {"operator", step.op}});
  Json batching = Json::object();
  for (const auto& [name, output] : inspection.batching.outputs) batching[name] = output.summary;
  print_json({{"producer", session.metadata().producer},
              {"metadata", session.metadata().properties},
              {"inputs", to_json(session.inputs())},
              {"inputs_with_defaults", to_json(session.overridable_inputs())},
              {"outputs", to_json(session.outputs())},
              {"target", inspection.target},
              {"threads", inspection.threads},
              {"operators", inspection.operator_counts},
              {"attention", {{"fused", inspection.fused_attention}, {"missed", missed}}},
              {"padding", inspection.padding},
              {"batching", batching},
              {"host_steps", on_host},
              {"plain_steps", plain},
              {"graph", inspection.graph}});
}

}  // namespace

Action declare_inspect(Flags& flags) {
  auto model = std::make_shared<ModelFlags>();
  auto page = std::make_shared<PageFlags>();
  page->declare(flags);
  model->declare(flags);
  return [model, page](bool json) {
    files::FileUses uses = model->file_uses();
    page->add_files(uses);
    uses.expect_no_clash();
    const Session session = model->load();
    const Inspection inspection = session.inspect();
    const bool wrote_page = page->write(session, inspection, *model);
    if (json || !wrote_page) (json ? print_report : print_text)(session, inspection);
    return kSuccess;
  };
}

}  // namespace unbent::cli
