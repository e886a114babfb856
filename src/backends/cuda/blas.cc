// cuBLASLt is column-major, so it computes the transposed result: right' * left'.

#include "backends/cuda/blas.h"

#include <cublasLt.h>

#include <algorithm>

#include "backends/cuda/round_rows.h"
#include "backends/cuda/vendor_plans.h"
#include "base/check.h"

namespace unbent::cuda {
namespace {

constexpr uint64_t kLargestWorkspace = 32 << 20;
constexpr int kMostCandidates = 8;

void check(cublasStatus_t status, const char* function) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail("{} failed: {}", function, UNBENT_FUNCTION(Blas, cublasLtGetStatusString)(status));
}

/// Up to the 16 bytes that the fastest kernels need.
uint32_t alignment_of(const void* data, int64_t strides = 0) {
  const uint64_t bits = address_of(data) | strides | 16;
  return bits & -bits;
}

cudaDataType type_of(bool is_half) { return is_half ? CUDA_R_16F : CUDA_R_32F; }

Owned<cublasLtMatrixLayout_t> make_layout(bool is_half, int64_t rows, int64_t columns,
                                          const Gemm::Matrix& operand, int32_t batch) {
  if (operand.transposed != 0) std::swap(rows, columns);
  cublasLtMatrixLayout_t layout = nullptr;
  UNBENT_CALL(Blas, cublasLtMatrixLayoutCreate, &layout, type_of(is_half), columns, rows, operand.stride);
  Owned<cublasLtMatrixLayout_t> owned(layout, UNBENT_FUNCTION(Blas, cublasLtMatrixLayoutDestroy));
  if (batch == 1) return owned;
  const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
    UNBENT_CALL(Blas, cublasLtMatrixLayoutSetAttribute, layout, attribute, &value, sizeof(value));
  };
  set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch);
  set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, operand.batch_stride);
  return owned;
}

/// For all products that differ only in addresses of the same alignment.
class GemmPlan {
 public:
  static Owned<cublasLtHandle_t> open(const Stream& stream) {
    cublasLtHandle_t handle = nullptr;
    UNBENT_CALL(Blas, cublasLtCreate, &handle);
    return stream.gpu().own(handle, UNBENT_FUNCTION(Blas, cublasLtDestroy));
  }

  GemmPlan(cublasLtHandle_t handle, const Gemm& gemm) : handle_(handle) {
    describe(gemm);
    find_candidates(gemm);
  }

  const std::vector<cublasLtMatmulHeuristicResult_t>& candidates() const { return candidates_; }

  void issue(const Gemm& gemm, int candidate, void* workspace, CUstream stream) const {
    const float alpha = 1;
    const float beta = gemm.residual != nullptr ? 1 : 0;
    if (gemm.bias != nullptr) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, gemm.bias);
    const cublasLtMatmulHeuristicResult_t& chosen = candidates_[candidate];
    UNBENT_CALL(Blas, cublasLtMatmul, handle_, operation_.get(), &alpha, gemm.right.data, right_.get(),
                gemm.left.data, left_.get(), &beta, gemm.residual != nullptr ? gemm.residual : gemm.out.data,
                out_.get(), gemm.out.data, out_.get(), &chosen.algo, workspace, chosen.workspaceSize, stream);
  }

  /// Negative until it is made.
  int choice = -1;

 private:
  template <class T>
  void set(cublasLtMatmulDescAttributes_t attribute, T value) const {
    UNBENT_CALL(Blas, cublasLtMatmulDescSetAttribute, operation_.get(), attribute,
                static_cast<const void*>(&value), sizeof(T));
  }

  void describe(const Gemm& gemm) {
    cublasLtMatmulDesc_t operation = nullptr;
    UNBENT_CALL(Blas, cublasLtMatmulDescCreate, &operation,
                gemm.rounding == Rounding::Tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                CUDA_R_32F);
    operation_.reset(operation, UNBENT_FUNCTION(Blas, cublasLtMatmulDescDestroy));
    set<int32_t>(CUBLASLT_MATMUL_DESC_TRANSA, gemm.right.transposed != 0 ? CUBLAS_OP_T : CUBLAS_OP_N);
    set<int32_t>(CUBLASLT_MATMUL_DESC_TRANSB, gemm.left.transposed != 0 ? CUBLAS_OP_T : CUBLAS_OP_N);
    const uint32_t epilogue = (gemm.bias != nullptr ? CUBLASLT_EPILOGUE_BIAS : 0) |
                              (gemm.has_gelu_tanh != 0 ? CUBLASLT_EPILOGUE_GELU : 0);
    if (epilogue != 0) set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
    // The heuristic reads its alignment.
    if (gemm.bias != nullptr) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, gemm.bias);

    const bool is_half = gemm.rounding == Rounding::Half;
    const auto batch = static_cast<int32_t>(gemm.batch);
    left_ = make_layout(is_half, gemm.rows, gemm.depth, gemm.left, batch);
    right_ = make_layout(is_half, gemm.depth, gemm.columns, gemm.right, batch);
    out_ = make_layout(gemm.out.is_half != 0, gemm.rows, gemm.columns,
                       {nullptr, gemm.columns, 0, gemm.rows * gemm.columns}, batch);
  }

  void find_candidates(const Gemm& gemm) {
    cublasLtMatmulPreference_t preference = nullptr;
    UNBENT_CALL(Blas, cublasLtMatmulPreferenceCreate, &preference);
    const Owned<cublasLtMatmulPreference_t> owned(preference,
                                                  UNBENT_FUNCTION(Blas, cublasLtMatmulPreferenceDestroy));
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      UNBENT_CALL(Blas, cublasLtMatmulPreferenceSetAttribute, preference, attribute, &value, sizeof(value));
    };
    const auto aligned = [&](const Gemm::Matrix& operand) {
      return alignment_of(
          operand.data, (operand.stride | operand.batch_stride) * (gemm.rounding == Rounding::Half ? 2 : 4));
    };
    const int64_t row_bytes = gemm.columns * (gemm.out.is_half != 0 ? 2 : 4);
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kLargestWorkspace);
    // The other schemes add partial sums in the dtype of the result.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, aligned(gemm.right));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, aligned(gemm.left));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
           alignment_of(gemm.residual != nullptr ? gemm.residual : gemm.out.data, row_bytes));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(gemm.out.data, row_bytes));

    candidates_.resize(kMostCandidates);
    int count = 0;
    const cublasStatus_t status = UNBENT_FUNCTION(Blas, cublasLtMatmulAlgoGetHeuristic)(
        handle_, operation_.get(), right_.get(), left_.get(), out_.get(), out_.get(), preference,
        kMostCandidates, candidates_.data(), &count);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status, "cublasLtMatmulAlgoGetHeuristic");
    candidates_.resize(status == CUBLAS_STATUS_SUCCESS ? count : 0);
    std::erase_if(candidates_,
                  [](const auto& candidate) { return candidate.state != CUBLAS_STATUS_SUCCESS; });
  }

  cublasLtHandle_t handle_;
  Owned<cublasLtMatmulDesc_t> operation_;
  Owned<cublasLtMatrixLayout_t> left_;
  Owned<cublasLtMatrixLayout_t> right_;
  Owned<cublasLtMatrixLayout_t> out_;
  std::vector<cublasLtMatmulHeuristicResult_t> candidates_;
};

/// The product, with each address replaced by its alignment.
Digest key_of(Gemm gemm) {
  const auto blur = [](auto*& data) {
    data = data != nullptr ? pointer_from<void*>(alignment_of(data)) : nullptr;
  };
  for (const void** data : {&gemm.left.data, &gemm.right.data, &gemm.bias, &gemm.residual}) blur(*data);
  blur(gemm.out.data);
  return digest_of(&gemm, sizeof(gemm));
}

int tune(const Call& call, const GemmPlan& plan, const Gemm& gemm, TimingCache& timings) {
  // Enough that the time to launch one does not decide.
  constexpr int kRepeats = 8;
  const Stream& stream = stream_of(call);
  const std::string key =
      fmt::format("cublaslt {} {}x{}x{}x{} {:016x}", UNBENT_FUNCTION(Blas, cublasLtGetVersion)(), gemm.batch,
                  gemm.rows, gemm.depth, gemm.columns, key_of(gemm).low);
  // cuBLASLt allows an algorithm's bytes to be stored, for the same version of it.
  std::vector<std::string> names;
  for (const cublasLtMatmulHeuristicResult_t& candidate : plan.candidates())
    names.push_back(fmt::format("algorithm-{:016x}", digest_of(&candidate.algo, sizeof candidate.algo).low));
  return static_cast<int>(timings.choose(key, names, [&](int candidate) {
    const Temporary workspace(call, DType::U8,
                              static_cast<int64_t>(plan.candidates()[candidate].workspaceSize));
    return stream.seconds_of([&] {
      for (int i = 0; i < kRepeats; ++i) plan.issue(gemm, candidate, workspace.data, stream.handle());
    }) / kRepeats;
  }));
}

struct Command {
  const GemmPlan* plan;
  void* workspace;
  Gemm gemm;
};

void issue_product(const std::byte* payload, CUstream stream) {
  const auto& [plan, workspace, gemm] = *reinterpret_cast<const Command*>(payload);
  plan->issue(gemm, plan->choice, workspace, stream);
}

}  // namespace

bool multiply(const Call& call, const Gemm& exact, TimingCache* timings) {
  const Gemm gemm = with_rounded_rows(call, exact);
  static_assert(std::has_unique_object_representations_v<Command>);
  if (std::max({gemm.rows, gemm.columns, gemm.depth, gemm.batch, gemm.left.stride, gemm.right.stride}) >
      INT32_MAX)
    return false;
  const Stream& stream = stream_of(call);
  GemmPlan& plan = stream.attached<VendorPlans<GemmPlan>>().find(key_of(gemm), gemm);
  if (plan.candidates().empty()) return false;
  if (plan.choice < 0) plan.choice = timings != nullptr ? tune(call, plan, gemm, *timings) : 0;
  void* workspace = stream.workspace(plan.candidates()[plan.choice].workspaceSize);
  stream.record(issue_product, {bytes_of(Command{&plan, workspace, gemm})});
  return true;
}

}  // namespace unbent::cuda
