// Column-major products. The number "refuse" makes the heuristic find nothing: 1 with an epilogue, 2 at all.

#include <cublasLt.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "emulator.h"

using namespace emulator;

namespace {

/// Attributes by their number, each with the size that the header gives it.
struct Attributes {
  void set(int attribute, const void* value, size_t bytes) {
    require(sizes.contains(attribute), "that attribute is not emulated");
    require(sizes[attribute] == bytes, "the attribute has another size");
    std::memcpy(&(values[attribute] = 0), value, bytes);
  }

  long get(int attribute, long otherwise = 0) const {
    return values.contains(attribute) ? values.at(attribute) : otherwise;
  }

  std::map<int, size_t> sizes;
  std::map<int, long> values;
};

struct Layout : Attributes {
  cudaDataType type;
  long rows;
  long columns;
  long leading;

  long batch() const { return get(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 1); }
  long batch_stride() const { return get(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET); }
  long element_size() const { return type == CUDA_R_16F ? 2 : 4; }

  long index(long entry, long row, long column, bool transposed = false) const {
    return entry * batch_stride() + (transposed ? column + row * leading : row + column * leading);
  }

  long bytes() const { return rows * columns * (batch_stride() != 0 ? batch() : 1) * element_size(); }

  Numbers at(const void* data, bool is_tf32 = false) const {
    return {translate(data, (index(batch() - 1, rows - 1, columns - 1) + 1) * element_size()),
            type == CUDA_R_16F, is_tf32};
  }
};

struct Operation : Attributes {
  cublasComputeType_t compute;
};

struct Problem {
  Problem(const void* stated, const void* left, const void* right, const void* addend, const void* out)
      : operation(*static_cast<const Operation*>(stated)),
        a(*static_cast<const Layout*>(left)),
        b(*static_cast<const Layout*>(right)),
        c(*static_cast<const Layout*>(addend)),
        d(*static_cast<const Layout*>(out)) {
    require((turns_a ? a.columns : a.rows) == d.rows && (turns_b ? b.rows : b.columns) == d.columns &&
                (turns_b ? b.columns : b.rows) == depth && c.rows == d.rows && c.columns == d.columns,
            "the matrices' sizes do not agree");
    require(a.batch() == d.batch() && b.batch() == d.batch() && c.batch() == d.batch(), "the batches differ");
    require(a.type == b.type && c.type == d.type && (a.type == CUDA_R_16F || d.type == CUDA_R_32F),
            "those types do not go together");
    require(operation.compute == CUBLAS_COMPUTE_32F || (is_tf32 && a.type == CUDA_R_32F),
            "that compute type does not suit");
    require((epilogue & ~(CUBLASLT_EPILOGUE_DEFAULT | CUBLASLT_EPILOGUE_GELU_BIAS)) == 0,
            "that epilogue is not emulated");
    require(((epilogue & CUBLASLT_EPILOGUE_BIAS) != 0) == (bias != nullptr),
            "the bias and the epilogue disagree");
  }

  float finish(float sum, long row) const {
    if (bias != nullptr)
      sum += Numbers{translate(bias, d.rows * d.element_size()), d.type == CUDA_R_16F}.get(row);
    if ((epilogue & CUBLASLT_EPILOGUE_GELU) == 0) return sum;
    return sum / 2 * (1 + std::tanh(0.79788456F * (sum + 0.044715F * sum * sum * sum)));
  }

  void run(float alpha, Numbers left, Numbers right, float beta, Numbers addend, Numbers out) const {
    std::vector<float> packed(d.rows * depth);
    for (long entry = 0; entry < d.batch(); ++entry) {
      for (long i = 0; i < std::ssize(packed); ++i)
        packed[i] = left.get(a.index(entry, i % d.rows, i / d.rows, turns_a));
      for (long column = 0; column < d.columns; ++column) {
        std::vector<float> sums(d.rows);
        for (long k = 0; k < depth; ++k) {
          const float factor = right.get(b.index(entry, k, column, turns_b));
          for (long row = 0; row < std::ssize(sums); ++row)
            sums[row] += packed[k * std::ssize(sums) + row] * factor;
        }
        for (long row = 0, from = c.index(entry, 0, column), to = d.index(entry, 0, column); row < d.rows;
             ++row)
          out.set(to + row, finish(alpha * sums[row] + (beta != 0 ? beta * addend.get(from + row) : 0), row));
      }
    }
  }

  Operation operation;
  Layout a, b, c, d;
  bool turns_a = operation.get(CUBLASLT_MATMUL_DESC_TRANSA) == CUBLAS_OP_T;
  bool turns_b = operation.get(CUBLASLT_MATMUL_DESC_TRANSB) == CUBLAS_OP_T;
  bool is_tf32 = operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  long depth = turns_a ? a.rows : a.columns;
  long epilogue = operation.get(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_DEFAULT);
  const void* bias = std::bit_cast<const void*>(operation.get(CUBLASLT_MATMUL_DESC_BIAS_POINTER));
};

/// An algorithm holds the alignments that were promised for A to D, then its workspace.
constexpr int kWorkspace = 4;

cublasStatus_t call(const std::function<void()>& body) {
  return attempt(body) ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

template <class T, class Handle>
cublasStatus_t create(Handle* handle, T object) {
  return call([&] { *handle = reinterpret_cast<Handle>(new T(std::move(object))); });
}

template <class T>
cublasStatus_t destroy(void* handle) {
  return call([&] { delete static_cast<T*>(handle); });
}

cublasStatus_t set(void* handle, int attribute, const void* value, size_t bytes) {
  return call([&] { static_cast<Attributes*>(handle)->set(attribute, value, bytes); });
}

}  // namespace

size_t cublasLtGetVersion() { return 0; }
const char* cublasLtGetStatusString(cublasStatus_t /*status*/) { return last_violation(); }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return driver_call(require_no_capture) == CUDA_SUCCESS ? create(handle, 0) : CUBLAS_STATUS_NOT_INITIALIZED;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
  const Attributes attributes{
      {{CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 4}, {CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 8}}};
  const Layout made{attributes, type, static_cast<long>(rows), static_cast<long>(columns), leading};
  const bool is_sound = attempt(
      [&] { require(rows > 0 && columns > 0 && leading >= made.rows, "the columns are empty or overlap"); });
  return is_sound ? create(layout, made) : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  const Attributes attributes{{{CUBLASLT_MATMUL_DESC_TRANSA, 4},
                               {CUBLASLT_MATMUL_DESC_TRANSB, 4},
                               {CUBLASLT_MATMUL_DESC_EPILOGUE, 4},
                               {CUBLASLT_MATMUL_DESC_BIAS_POINTER, 8}}};
  return scale == CUDA_R_32F ? create(operation, Operation{attributes, compute})
                             : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  Attributes attributes{
      {{CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 8}, {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 4}}};
  for (int i = 0; i < kWorkspace; ++i) attributes.sizes[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i] = 4;
  return create(preference, attributes);
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy<int>(handle); }
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return destroy<Layout>(layout); }
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return destroy<Operation>(operation);
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy<Attributes>(preference);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t attribute, const void* value,
                                                size_t bytes) {
  return set(layout, attribute, value, bytes);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t attribute, const void* value,
                                              size_t bytes) {
  return set(operation, attribute, value, bytes);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  return set(preference, attribute, value, bytes);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[], int* count) {
  const cublasStatus_t status = call([&] {
    require_context();
    const Problem problem(operation, a, b, c, d);
    const auto& preferred = *reinterpret_cast<const Attributes*>(preference);
    *count =
        number("refuse") > (problem.epilogue == CUBLASLT_EPILOGUE_DEFAULT ? 1 : 0) ? 0 : std::min(wanted, 3);
    for (int i = 0; i < *count; ++i) {
      results[i] = {.workspaceSize = std::min<size_t>(
                        1000 * (2 - i), preferred.get(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES))};
      for (int k = 0; k < kWorkspace; ++k)
        results[i].algo.data[k] = preferred.get(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + k, 256);
      results[i].algo.data[kWorkspace] = results[i].workspaceSize;
    }
  });
  return status == CUBLAS_STATUS_SUCCESS && *count == 0 ? CUBLAS_STATUS_NOT_SUPPORTED : status;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
  return call([&] {
    require_context();
    const Problem p(operation, a_layout, b_layout, c_layout, d_layout);
    const std::pair<const void*, const Layout*> matrices[] = {{a, &p.a}, {b, &p.b}, {c, &p.c}, {d, &p.d}};
    for (int i = 0; i < kWorkspace; ++i) {
      const auto& [data, layout] = matrices[i];
      const size_t bits = reinterpret_cast<size_t>(data) |
                          (layout->leading | layout->batch_stride()) * layout->element_size();
      require(bits % algorithm->data[i] == 0, "a matrix is less aligned than the heuristic was told");
    }
    require(workspace_bytes >= algorithm->data[kWorkspace] && reinterpret_cast<size_t>(workspace) % 256 == 0,
            "the workspace is too small, or not aligned to 256 bytes");
    ++number("library_calls");
    enqueue(stream, [=, alpha = *static_cast<const float*>(alpha), beta = *static_cast<const float*>(beta)] {
      if (only_counts())
        return count_run("cublasLt", p.a.bytes() + p.b.bytes() + (beta != 0 ? p.c.bytes() : 0) + p.d.bytes());
      std::memset(translate(workspace, workspace_bytes), -1, workspace_bytes);
      p.run(alpha, p.a.at(a, p.is_tf32), p.b.at(b, p.is_tf32), beta, p.c.at(c), p.d.at(d));
    });
  });
}
