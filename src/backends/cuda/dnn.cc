#include "backends/cuda/dnn.h"

#include <cudnn.h>

#include <algorithm>

#include "backends/cuda/vendor_plans.h"
#include "base/check.h"

// cuDNN 9 prefers its graph interface, which needs a further library or ten times this code.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace unbent::cuda {
namespace {

constexpr size_t kLargestWorkspace = 256 << 20;

void check(cudnnStatus_t status, const char* function) {
  if (status != CUDNN_STATUS_SUCCESS)
    fail("{} failed: {}", function, UNBENT_FUNCTION(Dnn, cudnnGetErrorString)(status));
}

Owned<cudnnTensorDescriptor_t> describe_image(cudnnDataType_t type, int images, int channels, int height,
                                              int width) {
  cudnnTensorDescriptor_t image = nullptr;
  UNBENT_CALL(Dnn, cudnnCreateTensorDescriptor, &image);
  Owned<cudnnTensorDescriptor_t> owned(image, UNBENT_FUNCTION(Dnn, cudnnDestroyTensorDescriptor));
  UNBENT_CALL(Dnn, cudnnSetTensor4dDescriptor, image, CUDNN_TENSOR_NHWC, type, images, channels, height,
              width);
  return owned;
}

class ConvolutionPlan {
 public:
  static Owned<cudnnHandle_t> open(const Stream& stream) {
    cudnnHandle_t handle = nullptr;
    UNBENT_CALL(Dnn, cudnnCreate, &handle);
    Owned<cudnnHandle_t> owned = stream.gpu().own(handle, UNBENT_FUNCTION(Dnn, cudnnDestroy));
    UNBENT_CALL(Dnn, cudnnSetStream, handle, stream.handle());
    return owned;
  }

  ConvolutionPlan(cudnnHandle_t handle, const Filtering& f) : handle_(handle) {
    describe(f);
    // These two are deterministic and as exact as a plain sum, and a NaN reaches only its own windows.
    for (const auto algorithm :
         {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM}) {
      const cudnnStatus_t status = UNBENT_FUNCTION(Dnn, cudnnGetConvolutionForwardWorkspaceSize)(
          handle, x_.get(), weights_.get(), convolution_.get(), out_.get(), algorithm, &workspace_bytes_);
      if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) continue;
      check(status, "cudnnGetConvolutionForwardWorkspaceSize");
      if (workspace_bytes_ > kLargestWorkspace) continue;
      algorithm_ = algorithm;
      break;
    }
  }

  bool is_supported() const { return algorithm_.has_value(); }
  size_t workspace_bytes() const { return workspace_bytes_; }

  void issue(const void* x, const void* weights, void* out, void* workspace) const {
    const float alpha = 1;
    const float beta = 0;
    UNBENT_CALL(Dnn, cudnnConvolutionForward, handle_, &alpha, x_.get(), x, weights_.get(), weights,
                convolution_.get(), *algorithm_, workspace, workspace_bytes_, &beta, out_.get(), out);
  }

 private:
  void describe(const Filtering& f) {
    const auto& [y, x] = f.axes;
    const cudnnDataType_t type = f.rounding == Rounding::Half ? CUDNN_DATA_HALF : CUDNN_DATA_FLOAT;
    x_ = describe_image(type, f.images, f.inputs, y.input, x.input);
    out_ = describe_image(type, f.images, f.outputs, y.output, x.output);

    cudnnFilterDescriptor_t weights = nullptr;
    UNBENT_CALL(Dnn, cudnnCreateFilterDescriptor, &weights);
    weights_.reset(weights, UNBENT_FUNCTION(Dnn, cudnnDestroyFilterDescriptor));
    UNBENT_CALL(Dnn, cudnnSetFilter4dDescriptor, weights, type, CUDNN_TENSOR_NHWC, f.outputs,
                f.inputs / f.groups, y.size, x.size);

    cudnnConvolutionDescriptor_t convolution = nullptr;
    UNBENT_CALL(Dnn, cudnnCreateConvolutionDescriptor, &convolution);
    convolution_.reset(convolution, UNBENT_FUNCTION(Dnn, cudnnDestroyConvolutionDescriptor));
    UNBENT_CALL(Dnn, cudnnSetConvolution2dDescriptor, convolution, y.before, x.before, y.stride, x.stride,
                y.dilation, x.dilation, CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT);
    UNBENT_CALL(Dnn, cudnnSetConvolutionGroupCount, convolution, f.groups);
    // cuDNN's default is TF32.
    const cudnnMathType_t math[] = {CUDNN_FMA_MATH, CUDNN_DEFAULT_MATH, CUDNN_TENSOR_OP_MATH};
    UNBENT_CALL(Dnn, cudnnSetConvolutionMathType, convolution, math[static_cast<size_t>(f.rounding)]);
  }

  cudnnHandle_t handle_;
  Owned<cudnnTensorDescriptor_t> x_;
  Owned<cudnnTensorDescriptor_t> out_;
  Owned<cudnnFilterDescriptor_t> weights_;
  Owned<cudnnConvolutionDescriptor_t> convolution_;
  std::optional<cudnnConvolutionFwdAlgo_t> algorithm_;
  size_t workspace_bytes_ = 0;
};

/// cuDNN counts elements in 32 bits.
bool fits(const Filtering& f) {
  const auto& [y, x] = f.axes;
  return std::max({f.images * y.input * x.input * f.inputs, f.images * y.output * x.output * f.outputs,
                   f.outputs * y.size * x.size * (f.inputs / f.groups), y.stride, x.stride, y.dilation,
                   x.dilation, y.input + 2 * y.before, x.input + 2 * x.before}) <= INT32_MAX;
}

struct Command {
  const ConvolutionPlan* plan;
  const void* x;
  const void* weights;
  void* out;
  void* workspace;
};

void issue_convolution(const std::byte* payload, CUstream /*stream*/) {
  const auto& [plan, x, weights, out, workspace] = *reinterpret_cast<const Command*>(payload);
  plan->issue(x, weights, out, workspace);
}

}  // namespace

bool convolve(const Call& call, const Filtering& filtering, const void* x, const void* weights, void* out) {
  static_assert(std::has_unique_object_representations_v<Filtering>);
  if (!fits(filtering)) return false;
  const Stream& stream = stream_of(call);
  const ConvolutionPlan& plan = stream.attached<VendorPlans<ConvolutionPlan>>().find(
      digest_of(&filtering, sizeof(filtering)), filtering);
  if (!plan.is_supported()) return false;
  void* workspace = stream.workspace(plan.workspace_bytes());
  stream.record(issue_convolution, {bytes_of(Command{&plan, x, weights, out, workspace})});
  return true;
}

}  // namespace unbent::cuda
