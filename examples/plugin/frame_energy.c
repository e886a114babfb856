/* A custom operator: energy, loudest = example.FrameEnergy<hop>(signal, window)

   signal  float32[batch, samples]
   window  float32[width], a weight
   energy  float32[batch, frames]: the sum of (signal * window)^2 over each frame
   loudest int64[batch]: the frame with the most */
#include <stdlib.h>
#include <unbent/plugin.h>

typedef struct {
  int64_t hop;
  int64_t width;
  float squared_window[];
} State;

static const char* prepare(unbent_node* node, void** state) {
  if (node->input_count != 2 || node->output_count != 2) return "expected two inputs and two outputs";
  const unbent_operand signal = node->inputs[0], window = node->inputs[1];
  int64_t width = 0;
  if (signal.dtype != UNBENT_FLOAT32 || signal.rank != 2) return "the signal must be float32[batch, samples]";
  if (window.dtype != UNBENT_FLOAT32 || window.rank != 1 || !window.constant ||
      !node->is_known(node, window.shape[0], &width)) {
    return "the window must be a constant of float32[width]";
  }
  const unbent_tensor* attribute = node->attribute(node, "hop");
  if (attribute && (attribute->dtype != UNBENT_INT64 || attribute->rank != 0))
    return "hop must be an integer";
  const int64_t hop = attribute ? *(const int64_t*)attribute->data : 1;
  if (hop < 1) return "hop must be positive";

  const unbent_size batch = signal.shape[0], samples = signal.shape[1];
  node->require(node, node->compute(node, window.shape[0], UNBENT_LESS_EQUAL, samples),
                "the signal is shorter than the window");
  const unbent_size spare = node->compute(node, samples, UNBENT_SUBTRACT, window.shape[0]);
  const unbent_size hops = node->compute(node, spare, UNBENT_DIVIDE, node->size(node, hop));
  const unbent_size shape[] = {batch, node->compute(node, hops, UNBENT_ADD, node->size(node, 1))};
  node->set_output(node, 0, UNBENT_FLOAT32, 2, shape);
  node->set_output(node, 1, UNBENT_INT64, 1, shape);
  const unbent_size count = node->compute(node, batch, UNBENT_MULTIPLY, samples);
  node->set_workspace(node, node->compute(node, count, UNBENT_MULTIPLY, node->size(node, sizeof(float))));

  State* own = *state = malloc(sizeof(State) + width * sizeof(float));
  if (!own) return "out of memory";
  own->hop = hop;
  own->width = width;
  const float* weights = window.constant;
  for (int64_t i = 0; i < width; ++i) own->squared_window[i] = weights[i] * weights[i];
  return NULL;
}

typedef struct {
  const State* state;
  const unbent_call* call;
} Job;

static void run_row(void* argument, int64_t row) {
  const State* state = ((Job*)argument)->state;
  const unbent_call* call = ((Job*)argument)->call;
  const int64_t samples = call->inputs[0].shape[1], frames = call->outputs[0].shape[1];
  const float* signal = (const float*)call->inputs[0].data + row * samples;
  float* squares = (float*)call->workspace + row * samples;
  float* energy = (float*)call->outputs[0].data + row * frames;

  for (int64_t i = 0; i < samples; ++i) squares[i] = signal[i] * signal[i];
  int64_t loudest = 0;
  for (int64_t frame = 0; frame < frames; ++frame) {
    float sum = 0;
    for (int64_t i = 0; i < state->width; ++i)
      sum += squares[frame * state->hop + i] * state->squared_window[i];
    energy[frame] = sum;
    if (sum > energy[loudest]) loudest = frame;
  }
  ((int64_t*)call->outputs[1].data)[row] = loudest;
}

static const char* run_cpu(const void* state, const unbent_call* call) {
  Job job = {state, call};
  call->parallel_for(call, call->inputs[0].shape[0], run_row, &job);
  return NULL;
}

const unbent_plugin* unbent_plugin_entry(void) {
  static const unbent_operator operators[] = {
      {.domain = "example", .name = "FrameEnergy", .prepare = prepare, .release = free, .run_cpu = run_cpu},
  };
  static const unbent_plugin plugin = {UNBENT_API_VERSION, 1, operators};
  return &plugin;
}
