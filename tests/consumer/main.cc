// Runs MODEL on the inputs in IO.npz, and checks its first output against the answer there.
#include <unbent/compare.h>
#include <unbent/session.h>
#include <unbent/tensor_file.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 3) throw unbent::Error("usage: consumer MODEL IO.npz");
  const auto session = unbent::Session::from_file(argv[1]);
  const auto file = unbent::TensorFile::open(argv[2]);
  unbent::Feed feed;
  for (const unbent::ValueInfo& input : session.inputs()) feed[input.name] = file.read(input);
  const unbent::Datum output = session.run(feed)[0];
  const std::string mismatch = unbent::compare(output, file.read(session.outputs()[0]), 1e-4).mismatch;
  std::cout << unbent::describe(output) << ' ' << (mismatch.empty() ? "right" : mismatch) << '\n';
  return mismatch.empty() ? 0 : 1;
} catch (const unbent::Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
