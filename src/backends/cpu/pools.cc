#include "backends/cpu/planes.h"
#include "backends/cpu/window.h"
#include "kernels/cpu/conv/pooling.h"
#include "ops/sliding.h"

namespace unbent::cpu {
namespace {

void pool_images(ops::PoolKind kind, const void* images, int64_t channels, const kernels::Geometry& geometry,
                 void* out, const Call& call, ThreadPool& pool) {
  using kernels::Pooling;
  const DType dtype = call.output().dtype();
  int64_t* places = kind == ops::PoolKind::MaxWithIndex ? call.output(1).as<int64_t>() : nullptr;
  const auto find = [&]<class T>(T) {
    kernels::find_largest(static_cast<const T*>(images), channels, geometry, static_cast<T*>(out), places,
                          pool);
  };
  if (dtype == DType::F64) return find(double{});
  if (places != nullptr)
    return dtype == DType::F32 ? find(float{}) : dtype == DType::U8 ? find(uint8_t{}) : find(int8_t{});
  if (dtype != DType::F32) {
    return pool_largest_bytes(static_cast<const uint8_t*>(images), dtype == DType::I8, channels, geometry,
                              static_cast<uint8_t*>(out), pool);
  }
  pool_windows(kind == ops::PoolKind::Max       ? Pooling::Max
               : kind == ops::PoolKind::Average ? Pooling::Average
                                                : Pooling::AverageWithPads,
               static_cast<const float*>(images), channels, geometry, static_cast<float*>(out), pool);
}

/// Whether transposing an image costs more than starting the lines of all its planes.
bool pools_faster_in_planes(int64_t width, int64_t channels) {
  constexpr int64_t kLongLine = 48;
  return width >= kLongLine || width / 4 >= channels;
}

/// For a pool whose output is channels-first. It takes the planes for images of one channel.
void pool_planes(ops::PoolKind kind, kernels::Geometry geometry, Call& call) {
  const View& x = call.input(0);
  const View& out = call.output();
  const kernels::Densified planes = planes_of(call);
  if (pools_faster_in_planes(geometry.x.input, x.dim(-1))) {
    geometry.batch *= x.dim(-1);
    return pool_images(kind, planes.as(), 1, geometry, out.data, call, call.pool());
  }
  slide_in_bands(image_planes(x, planes.as()), geometry, image_planes(out, out.data), call.pool(),
                 [&](const void* image, const kernels::Geometry& band, void* pooled) {
                   pool_images(kind, image, x.dim(-1), band, pooled, call, ThreadPool::serial());
                 });
}

std::optional<Lowered> lower_pool(const Node& node, Lowering& with) {
  const auto& op = *node.as<ops::Pool>();
  const DType dtype = node.inputs[0]->dtype();
  const bool is_byte = dtype == DType::U8 || dtype == DType::I8;
  const bool is_max = op.kind == ops::PoolKind::Max || op.kind == ops::PoolKind::MaxWithIndex;
  const bool has_dtype = dtype == DType::F32 || (is_max && (is_byte || dtype == DType::F64));
  if (!has_dtype || op.window.size.size() > kMostAxes) return std::nullopt;
  const bool in_planes = !is_byte && node.outputs.size() == 1 && stands_between_transposes(node);
  const auto run = [kind = op.kind, in_planes,
                    window = LoweredWindow(node, op.window, with.sizes)](Call& call) {
    const View& x = call.input(0);
    const kernels::Geometry geometry = geometry_of(window, call);
    in_planes ? pool_planes(kind, geometry, call)
              : pool_images(kind, x.data, x.dim(-1), geometry, call.output().data, call, call.pool());
  };
  Lowered lowered{.kernel = make_kernel(run),
                  .inputs = operands_of(node, Layout::Dense),
                  .name = (is_byte ? "pool_int8 " : "pool ") + to_string(op.window.size)};
  if (in_planes) keep_in_planes(node, lowered);
  return lowered;
}

const Lowers<ops::Pool> kPoolLowering(lower_pool);

}  // namespace
}  // namespace unbent::cpu
