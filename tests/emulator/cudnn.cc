// Forward convolution with channels last. The number "refuse" rules out 1 algorithm, or 2.

#include <cudnn.h>

#include <cstring>

#include "emulator.h"

using namespace emulator;

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

struct cudnnTensorStruct {
  cudnnDataType_t type;
  long count;
  long channels;
  long sizes[2];

  long index(long image, long y, long x) const { return ((image * sizes[0] + y) * sizes[1] + x) * channels; }

  long bytes() const { return index(count, 0, 0) * (type == CUDNN_DATA_HALF ? 2 : 4); }

  Numbers at(const void* data, bool is_tf32 = false) const {
    require(reinterpret_cast<size_t>(data) % 16 == 0, "a tensor is not aligned to 16 bytes");
    return {translate(data, bytes()), type == CUDNN_DATA_HALF, is_tf32};
  }
};

struct cudnnFilterStruct : cudnnTensorStruct {};

struct cudnnConvolutionStruct {
  long pads[2];
  long strides[2];
  long dilations[2];
  long groups = 1;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

namespace {

struct Problem {
  void check() const {
    require(x.type == weights.type && x.type == out.type, "the tensors' types differ");
    require(x.count == out.count && x.channels == weights.channels * window.groups &&
                out.channels == weights.count && out.channels % window.groups == 0,
            "the channels do not agree");
    for (const int axis : {0, 1}) {
      const long room =
          x.sizes[axis] + 2 * window.pads[axis] - (weights.sizes[axis] - 1) * window.dilations[axis] - 1;
      require(room >= 0 && out.sizes[axis] == room / window.strides[axis] + 1, "the output has another size");
    }
  }

  float sum(const std::vector<float>& image, const std::vector<float>& filters, long pixel,
            long output) const {
    const long row = pixel / out.sizes[1];
    const long first = output / (out.channels / window.groups) * weights.channels;
    float total = 0;
    for (long i = 0; i < weights.sizes[0]; ++i) {
      for (long j = 0; j < weights.sizes[1]; ++j) {
        const long y = row % out.sizes[0] * window.strides[0] - window.pads[0] + i * window.dilations[0];
        const long z = pixel % out.sizes[1] * window.strides[1] - window.pads[1] + j * window.dilations[1];
        if (y < 0 || y >= x.sizes[0] || z < 0 || z >= x.sizes[1]) continue;
        for (long c = 0; c < weights.channels; ++c)
          total +=
              image[x.index(row / out.sizes[0], y, z) + first + c] * filters[weights.index(output, i, j) + c];
      }
    }
    return total;
  }

  void run(const void* input, const void* filter, void* result) const {
    const auto read = [&](const cudnnTensorStruct& tensor, const void* data) {
      const Numbers numbers = tensor.at(data, window.math != CUDNN_FMA_MATH);
      std::vector<float> elements(tensor.index(tensor.count, 0, 0));
      for (long i = 0; i < std::ssize(elements); ++i) elements[i] = numbers.get(i);
      return elements;
    };
    const std::vector<float> image = read(x, input);
    const std::vector<float> filters = read(weights, filter);
    const Numbers to = out.at(result);
    for (long i = 0; i < out.index(out.count, 0, 0); ++i)
      to.set(i, sum(image, filters, i / out.channels, i % out.channels));
  }

  cudnnTensorStruct x;
  cudnnTensorStruct weights;
  cudnnConvolutionStruct window;
  cudnnTensorStruct out;
};

/// Negative if the algorithm is not supported.
long workspace_of(cudnnConvolutionFwdAlgo_t algorithm) {
  if (algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM && number("refuse") < 1) return 777;
  return algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM && number("refuse") < 2 ? 0 : -1;
}

cudnnStatus_t call(const std::function<void()>& body) {
  return attempt(body) ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}

template <class T>
cudnnStatus_t create(T** handle) {
  return call([&] { *handle = new T(); });
}

template <class T>
cudnnStatus_t destroy(T* handle) {
  return call([&] { delete handle; });
}

}  // namespace

const char* cudnnGetErrorString(cudnnStatus_t /*status*/) { return last_violation(); }

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return driver_call(require_no_capture) == CUDA_SUCCESS ? create(handle) : CUDNN_STATUS_NOT_INITIALIZED;
}

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* tensor) { return create(tensor); }
cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t* filter) { return create(filter); }
cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t* window) {
  return create(window);
}
cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) { return destroy(handle); }
cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t tensor) { return destroy(tensor); }
cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t filter) { return destroy(filter); }
cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t window) {
  return destroy(window);
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return call([&] { handle->stream = stream; });
}

cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorDescriptor_t tensor, cudnnTensorFormat_t format,
                                         cudnnDataType_t type, int count, int channels, int height,
                                         int width) {
  return call([&] {
    require(format == CUDNN_TENSOR_NHWC && (type == CUDNN_DATA_FLOAT || type == CUDNN_DATA_HALF),
            "that layout is not emulated");
    require(count > 0 && channels > 0 && height > 0 && width > 0, "a size is not positive");
    *tensor = {type, count, channels, {height, width}};
  });
}

cudnnStatus_t cudnnSetFilter4dDescriptor(cudnnFilterDescriptor_t filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int outputs, int inputs, int height,
                                         int width) {
  return cudnnSetTensor4dDescriptor(filter, format, type, outputs, inputs, height, width);
}

cudnnStatus_t cudnnSetConvolution2dDescriptor(cudnnConvolutionDescriptor_t window, int pad_y, int pad_x,
                                              int stride_y, int stride_x, int dilation_y, int dilation_x,
                                              cudnnConvolutionMode_t mode, cudnnDataType_t compute) {
  return call([&] {
    require(pad_y >= 0 && pad_x >= 0 && stride_y > 0 && stride_x > 0 && dilation_y > 0 && dilation_x > 0,
            "a pad or a step is out of range");
    require(mode == CUDNN_CROSS_CORRELATION && compute == CUDNN_DATA_FLOAT, "that mode is not emulated");
    *window = {{pad_y, pad_x}, {stride_y, stride_x}, {dilation_y, dilation_x}};
  });
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t window, int groups) {
  return call([&] { require((window->groups = groups) > 0, "there are no groups"); });
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t window, cudnnMathType_t math) {
  return call([&] { window->math = math; });
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t /*handle*/, cudnnTensorDescriptor_t x,
                                                      cudnnFilterDescriptor_t weights,
                                                      cudnnConvolutionDescriptor_t window,
                                                      cudnnTensorDescriptor_t out,
                                                      cudnnConvolutionFwdAlgo_t algorithm, size_t* bytes) {
  if (workspace_of(algorithm) < 0) return CUDNN_STATUS_NOT_SUPPORTED_SHAPE;
  return call([&] {
    require_context();
    Problem{*x, *weights, *window, *out}.check();
    *bytes = workspace_of(algorithm);
  });
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha, cudnnTensorDescriptor_t x,
                                      const void* input, cudnnFilterDescriptor_t weights, const void* filter,
                                      cudnnConvolutionDescriptor_t window,
                                      cudnnConvolutionFwdAlgo_t algorithm, void* workspace,
                                      size_t workspace_bytes, const void* beta, cudnnTensorDescriptor_t out,
                                      void* result) {
  return call([&] {
    require_context();
    const Problem problem{*x, *weights, *window, *out};
    problem.check();
    require(*static_cast<const float*>(alpha) == 1 && *static_cast<const float*>(beta) == 0,
            "blending is not emulated");
    require(workspace_bytes >= static_cast<size_t>(workspace_of(algorithm)), "the workspace is too small");
    ++number("library_calls");
    enqueue(handle->stream, [=] {
      if (only_counts())
        return count_run("cudnn", problem.x.bytes() + problem.weights.bytes() + problem.out.bytes());
      std::memset(translate(workspace, workspace_bytes), -1, workspace_bytes);
      problem.run(input, filter, result);
    });
  });
}
