/* Custom operators. A plugin is a shared library that defines unbent_plugin_entry; it links to nothing.

   An operator takes and gives tensors of numbers or bools, and equal inputs must give equal outputs:
   calls may be merged, moved, made at load time, or left out. A function that can fail returns null,
   or a message that stays valid until the plugin's next call on that thread. None may throw. */
#ifndef UNBENT_PLUGIN_H
#define UNBENT_PLUGIN_H

/* NOLINTBEGIN(modernize-*, performance-enum-size): this is C. */
#include <unbent/c_types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* An integer that may be known only when the model runs. Valid during one call of `prepare`. */
typedef struct unbent_size {
  int64_t handle;
} unbent_size;

/* Division rounds down, a remainder has the divisor's sign, and comparisons give 0 or 1. */
typedef enum unbent_arithmetic {
  UNBENT_ADD,
  UNBENT_SUBTRACT,
  UNBENT_MULTIPLY,
  UNBENT_DIVIDE,
  UNBENT_REMAINDER,
  UNBENT_MIN,
  UNBENT_MAX,
  UNBENT_EQUAL,
  UNBENT_LESS_EQUAL
} unbent_arithmetic;

/* What is known of an input before a run. */
typedef struct unbent_operand {
  /* 0 for one that is absent. */
  int32_t dtype;
  int32_t rank;
  const unbent_size* shape;
  /* The elements of a weight or other constant, else null. */
  const void* constant;
} unbent_operand;

/* A node of the model, and the means to say what it gives. May grow. What it points to is valid during
   `prepare` alone. A misuse of its functions becomes an error once `prepare` has returned. */
typedef struct unbent_node unbent_node;
struct unbent_node {
  size_t input_count;
  const unbent_operand* inputs;
  size_t output_count;

  /* Null if the node lacks it. Integers are int64 and floats float32; a list has rank 1. */
  const unbent_tensor* (*attribute)(unbent_node* node, const char* name);

  unbent_size (*size)(unbent_node* node, int64_t value);
  unbent_size (*compute)(unbent_node* node, unbent_size a, unbent_arithmetic arithmetic, unbent_size b);
  /* Whether the size is the same in every run; if so, `value` gets it. */
  int (*is_known)(unbent_node* node, unbent_size size, int64_t* value);
  /* Makes it an error, at load or before the kernel runs, for `truth` to be 0. */
  void (*require)(unbent_node* node, unbent_size truth, const char* message);

  /* Every output must be set. */
  void (*set_output)(unbent_node* node, size_t index, int32_t dtype, int32_t rank, const unbent_size* shape);
  void (*set_workspace)(unbent_node* node, unbent_size bytes);
};

/* One execution. May grow. Inputs are read-only; outputs and workspace are allocated and uninitialised. */
typedef struct unbent_call unbent_call;
struct unbent_call {
  size_t input_count;
  const unbent_tensor* inputs;
  size_t output_count;
  const unbent_tensor* outputs;
  /* Aligned for any element type. */
  void* workspace;
  /* Runs task(argument, 0) to task(argument, count - 1) on the session's threads, and waits. */
  void (*parallel_for)(const unbent_call* call, int64_t count, void (*task)(void* argument, int64_t index),
                       void* argument);
  /* For `run_cuda`: the cudaStream_t to launch on. */
  void* stream;
};

typedef struct unbent_operator {
  /* As in the model's nodes. A standard operator cannot be replaced. */
  const char* domain;
  const char* name;
  /* Checks a node and sets its outputs, perhaps more than once for a node. It may store in `state` what
     its kernels need, such as attributes and repacked weights. */
  const char* (*prepare)(unbent_node* node, void** state);
  /* May be null. Called for each state that is not null, even if `prepare` failed. */
  void (*release)(void* state);
  /* Any number of threads may run it with one state at once. */
  const char* (*run_cpu)(const void* state, const unbent_call* call);
  /* May be null. Elements and workspace are in device memory. It may launch kernels on the call's
     stream, but not allocate or wait. */
  const char* (*run_cuda)(const void* state, const unbent_call* call);
} unbent_operator;

typedef struct unbent_plugin {
  /* UNBENT_API_VERSION. */
  uint32_t api_version;
  size_t operator_count;
  const unbent_operator* operators;
} unbent_plugin;

/* What it gives must last: a plugin is never unloaded. */
__attribute__((visibility("default"))) const unbent_plugin* unbent_plugin_entry(void);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, performance-enum-size) */

#endif
