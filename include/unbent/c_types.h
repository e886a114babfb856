/* What the C API and plugins share. */
#ifndef UNBENT_C_TYPES_H
#define UNBENT_C_TYPES_H

/* NOLINTBEGIN(modernize-*, performance-enum-size): this is C. */
#include <stddef.h>
#include <stdint.h>

/* A release serves programs and plugins built for its own version or an earlier one. A new version
   only adds functions, constants, and fields at the end of the structs that say they may grow. */
#define UNBENT_API_VERSION 2

/* The common element types. Every type has its number in ONNX's TensorProto.DataType. */
enum {
  UNBENT_FLOAT32 = 1,
  UNBENT_UINT8 = 2,
  UNBENT_INT8 = 3,
  UNBENT_INT32 = 6,
  UNBENT_INT64 = 7,
  UNBENT_STRING = 8,
  UNBENT_BOOL = 9,
  UNBENT_FLOAT16 = 10,
  UNBENT_FLOAT64 = 11,
  UNBENT_BFLOAT16 = 16
};

/* Elements in row-major order with no gaps. A bool is a byte of 0 or 1, a type narrower than a byte
   takes a whole one, and a string is a `const char*`. */
typedef struct unbent_tensor {
  /* 0 for one that is absent. */
  int32_t dtype;
  int32_t rank;
  const int64_t* shape;
  void* data;
} unbent_tensor;
/* NOLINTEND(modernize-*, performance-enum-size) */

#endif
