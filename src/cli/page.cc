#include "cli/page.h"

#include <fstream>

#include "base/check.h"
#include "cli/json.h"
#include "cli/profile.h"

namespace unbent::cli {
namespace {

Json to_json(const std::vector<Inspection::Value>& values) {
  Json list = Json::array();
  for (const auto& [id, type] : values) list.push_back({{"id", id}, {"type", type}});
  return list;
}

Json to_json(const std::vector<std::vector<Inspection::Node>>& regions) {
  Json list = Json::array();
  for (const std::vector<Inspection::Node>& region : regions) {
    Json& nodes = list.emplace_back(Json::array());
    for (const Inspection::Node& node : region) {
      nodes.push_back({{"op", node.op},
                       {"attributes", node.attributes},
                       {"inputs", to_json(node.inputs)},
                       {"outputs", to_json(node.outputs)},
                       {"sources", node.sources},
                       {"view", node.is_view},
                       {"regions", to_json(node.regions)}});
    }
  }
  return list;
}

/// The kernels of warm runs: as many as fit in a third of a second, and at least one.
Json time_kernels(const Session& session, const Feed& feed, RunOptions options) {
  constexpr double kSeconds = 0.3;
  session.run(feed, {}, options);
  Profile profile;
  const double end = now() + kSeconds;
  for (bool first = true; first || now() < end; first = false) {
    std::vector<KernelEvent> events;
    options.profile = &events;
    const double start = now();
    session.run(feed, {}, options);
    profile.add_run(std::move(events), now() - start);
  }
  return profile.to_json()["kernels"];
}

/// With no '<', nothing that a model names can end the element that holds it.
std::string as_script_data(const Json& data) {
  std::string text;
  for (const char c : to_text(data)) c == '<' ? text += "\\u003c" : text += c;
  return text;
}

}  // namespace

void PageFlags::declare(Flags& flags) {
  flags.option("--html", "FILE", path_,
               "Draw the graph on a page that needs no other file; with inputs, show where the time goes");
  feed_.declare(flags);
}

void PageFlags::add_files(files::FileUses& uses) const {
  feed_.add_files(uses);
  uses.writes("--html", path_);
}

bool PageFlags::write(const Session& session, const Inspection& inspection, const ModelFlags& model) const {
  if (path_.empty()) return false;
  Json data{{"name", session.metadata().graph_name},
            {"target", inspection.target},
            {"threads", inspection.threads},
            {"stages", to_json(inspection.stages)},
            {"fused", inspection.fused_attention},
            {"missed", Json::array()},
            {"kernels", feed_.is_given()
                            ? time_kernels(session, feed_.read_or_invent(session), model.start_running())
                            : Json::array()}};
  for (const auto& [node, reason] : inspection.missed_attention)
    data["missed"].push_back({{"node", node}, {"reason", reason}});

  constexpr std::string_view kPlace = "MODEL_DATA";
  const size_t place = kPageTemplate.find(kPlace);
  std::ofstream file(path_);
  file << kPageTemplate.substr(0, place) << as_script_data(data)
       << kPageTemplate.substr(place + kPlace.size()) << std::flush;
  if (!file) fail("cannot write the page '{}'", path_);
  return true;
}

}  // namespace unbent::cli
