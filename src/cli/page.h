#pragma once

#include "cli/feed.h"
#include "cli/model.h"

namespace unbent::cli {

/// --html, and the inputs that give the page its times.
class PageFlags {
 public:
  void declare(Flags& flags);

  void add_files(files::FileUses& uses) const;

  /// False if no page was asked for.
  bool write(const Session& session, const Inspection& inspection, const ModelFlags& model) const;

 private:
  std::string path_;
  FeedFlags feed_;
};

/// page.html, which the build embeds.
extern const std::string_view kPageTemplate;

}  // namespace unbent::cli
