/* `loudest MODEL PLUGIN` runs a model that uses the plugin, through the C API. */
#include <inttypes.h>
#include <stdio.h>
#include <unbent/c_api.h>

int main(int argc, char** argv) {
  if (argc != 3) return fputs("usage: loudest MODEL PLUGIN\n", stderr), 2;
  const char* plugin = argv[2];
  const unbent_options options = {.struct_size = sizeof options, .plugins = &plugin, .plugin_count = 1};
  float samples[] = {0, 0, 1, 0, 0, 3, 4, 0, 0};
  const int64_t shape[] = {1, sizeof samples / sizeof *samples};
  const unbent_tensor signal = {UNBENT_FLOAT32, 2, shape, samples};
  const char* name = "signal";

  unbent_session* session = NULL;
  unbent_results* results = NULL;
  unbent_status status = unbent_open(argv[1], &options, &session);
  if (status == UNBENT_OK) status = unbent_run(session, &name, &signal, 1, NULL, &results);
  if (status != UNBENT_OK) fprintf(stderr, "%s\n", unbent_last_error());
  for (size_t i = 0; status == UNBENT_OK && i < unbent_output_count(session); ++i) {
    const unbent_tensor* output = unbent_result(results, i);
    if (output->dtype == UNBENT_INT64)
      printf("%s: %" PRId64 "\n", unbent_output(session, i)->name, *(int64_t*)output->data);
  }
  unbent_free_results(results);
  unbent_close(session);
  return status == UNBENT_OK ? 0 : 2;
}
