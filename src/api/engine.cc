#include <unbent/engine.h>

#include "onnx/repack.h"

namespace unbent {

void build_engine(const std::string& model_path, const std::string& engine_path,
                  const SessionOptions& options, const std::function<void(const Session&)>& exercise) {
  SessionOptions building = options;
  if (!building.timings) building.timings = std::make_shared<std::string>();
  const Session session = Session::from_file(model_path, building);
  if (exercise) exercise(session);
  onnx::write_engine_file(model_path, engine_path,
                          {.fp16 = session.precision() == Precision::Fp16, .timings = *building.timings});
}

}  // namespace unbent
