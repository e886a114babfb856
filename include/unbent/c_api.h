/* Loading and running models from C, and from any language that can call it. */
#ifndef UNBENT_C_API_H
#define UNBENT_C_API_H

/* NOLINTBEGIN(modernize-*, performance-enum-size): this is C. */
#include <unbent/c_types.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum unbent_status {
  UNBENT_OK = 0,
  /* A fault in a file, a model, an input or an option; or no memory. */
  UNBENT_ERROR = 1,
  UNBENT_CANCELLED = 2,
  /* A fault in Unbent itself. */
  UNBENT_INTERNAL_ERROR = 3
} unbent_status;

/* The library's UNBENT_API_VERSION. */
uint32_t unbent_api_version(void);

/* Why this thread's last failed call failed. Valid until its next one does. */
const char* unbent_last_error(void);

/* May grow. Set `struct_size` to its sizeof; zero is the default of every other field. */
typedef struct unbent_options {
  size_t struct_size;
  int32_t threads;
  int32_t fp16;
  int32_t reference;
  size_t memory_limit;
  /* Shared libraries of custom operators, or folders of them. */
  const char* const* plugins;
  size_t plugin_count;
  /* Since version 2. Not zero: unbent_open_bytes makes no copy, and the bytes must stay as they are until
     the session is closed. */
  int32_t borrow_bytes;
  /* Not zero: outputs with a row for each position get zeros at the masked ones. See docs/padding.md. */
  int64_t skip_padding;
} unbent_options;

/* Any number of threads may run one session at once. */
typedef struct unbent_session unbent_session;

/* Both take an ONNX file or an engine file. `options` may be null. The bytes are copied, unless
   the options say `borrow_bytes`. */
unbent_status unbent_open(const char* path, const unbent_options* options, unbent_session** session);
unbent_status unbent_open_bytes(const void* bytes, size_t size, const unbent_options* options,
                                unbent_session** session);
void unbent_close(unbent_session* session);

/* An input or output as the model declares it. May grow. */
typedef struct unbent_port {
  const char* name;
  /* 0 if it is not declared. */
  int32_t dtype;
  /* -1 if it is not declared. */
  int32_t rank;
  /* -1 for a size that varies. */
  const int64_t* shape;
} unbent_port;

/* A port lives as long as its session; past the last there is null. Inputs with defaults are not listed. */
size_t unbent_input_count(const unbent_session* session);
size_t unbent_output_count(const unbent_session* session);
const unbent_port* unbent_input(const unbent_session* session, size_t index);
const unbent_port* unbent_output(const unbent_session* session, size_t index);

/* May grow, as unbent_options. */
typedef struct unbent_run_options {
  size_t struct_size;
  double timeout_seconds;
  /* Asked on the calling thread about every 50 ms of a long run; not zero cancels it. */
  int (*interrupted)(void* argument);
  void* argument;
  /* Since version 2. The outputs to compute; with none, all of them. Every input is needed even so. */
  const char* const* output_names;
  size_t output_count;
  /* Null, or one for each of `output_names`: where to write that output, or a dtype of 0 to have it
     allocated. A buffer has the output's dtype and shape, and holds no strings. One that overlaps an input or
     another buffer is written last, in order; after a failure, any other may be half written. But a
     decoder's cache whose buffer starts where its past does is updated in place: see docs/models.md. */
  const unbent_tensor* output_buffers;
} unbent_run_options;

typedef struct unbent_results unbent_results;

/* Reads `count` inputs by name, in place, and never changes them. `options` may be null. Models that
   take or give sequences need the C++ API. */
unbent_status unbent_run(const unbent_session* session, const char* const* names, const unbent_tensor* inputs,
                         size_t count, const unbent_run_options* options, unbent_results** results);

/* In the order of `output_names`, or else of the outputs; past the last there is null. Valid until the
   results are freed, which may be after the session is closed. */
const unbent_tensor* unbent_result(const unbent_results* results, size_t index);
void unbent_free_results(unbent_results* results);

/* Since version 2: generating text. <unbent/generate.h> says more of each field and function. */

typedef struct unbent_name_pair {
  const char* key;
  const char* value;
} unbent_name_pair;

/* May grow, as unbent_options. */
typedef struct unbent_generate_options {
  size_t struct_size;
  const int64_t* eos_token_ids;
  size_t eos_token_count;
  /* Null for the first of `eos_token_ids`. */
  const int64_t* pad_token_id;
  /* 0 takes the best token, whatever `top_k` and `top_p` are. */
  double temperature;
  /* For each of these, 0 means that it has no effect. */
  int64_t top_k;
  double top_p;
  double repetition_penalty;
  /* Null for other draws each time. */
  const uint64_t* seed;
  /* The model's other inputs, which are copied. */
  const char* const* input_names;
  const unbent_tensor* inputs;
  size_t input_count;
  /* From a usual name to the model's, and from a cache's input to its output. */
  const unbent_name_pair* names;
  size_t name_count;
  const unbent_name_pair* caches;
  size_t cache_count;
  int64_t prompt_piece;
} unbent_generate_options;

/* For one thread at a time. It may outlive its session, but not bytes that the session borrowed. */
typedef struct unbent_generator unbent_generator;

/* `attention_mask` and `options` may be null. */
unbent_status unbent_generate(const unbent_session* session, const unbent_tensor* input_ids,
                              const unbent_tensor* attention_mask, int64_t max_new_tokens,
                              const unbent_generate_options* options, unbent_generator** generator);
/* Gives a token for each sequence, valid until the generator's next call; or null once it has ended.
   `options` may be null, and its outputs are ignored. */
unbent_status unbent_next_tokens(unbent_generator* generator, const unbent_run_options* options,
                                 const int64_t** tokens);
/* Goes on from the cache, with more of each sequence. */
unbent_status unbent_resume(unbent_generator* generator, const unbent_tensor* input_ids,
                            const unbent_tensor* attention_mask, int64_t max_new_tokens);
void unbent_free_generator(unbent_generator* generator);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, performance-enum-size) */

#endif
