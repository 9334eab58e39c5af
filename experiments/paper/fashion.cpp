#include "paper/fashion.hpp"

#include <zlib.h>

namespace gvi::experiments {
namespace {

/// The first bytes after the header of a gzipped IDX file.
Tensor read_idx(const std::filesystem::path& file, std::int64_t header, std::int64_t count) {
  const Tensor bytes = torch::empty({header + count}, torch::kUInt8);
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> in(gzopen(file.c_str(), "rb"), gzclose);
  if (!in || gzread(in.get(), bytes.data_ptr(), bytes.numel()) != bytes.numel())
    throw std::invalid_argument(file.string() + " is missing or cut short");
  return bytes.slice(0, header);
}

void add_convolution(torch::nn::Sequential& to, std::int64_t inputs, std::int64_t outputs,
                     std::int64_t stride) {
  to->push_back(torch::nn::Conv2d(
      torch::nn::Conv2dOptions(inputs, outputs, 3).stride(stride).padding(1).bias(false)));
  to->push_back(torch::nn::BatchNorm2d(outputs));
}

}  // namespace

bool holds_fashion(const std::filesystem::path& folder) {
  return std::filesystem::exists(folder / "train-images-idx3-ubyte.gz");
}

Data read_fashion(const std::filesystem::path& folder, const std::string& part, std::int64_t rows) {
  const Tensor pixels = read_idx(folder / (part + "-images-idx3-ubyte.gz"), 16, rows * 28 * 28);
  return {.x = (pixels.view({rows, 1, 28, 28}) / 255.0 - 0.286) / 0.353,
          .y = read_idx(folder / (part + "-labels-idx1-ubyte.gz"), 8, rows).to(torch::kLong)};
}

ResidualCnn::ResidualCnn(std::uint64_t seed) {
  add_convolution(stem, 1, 16, 2);
  stem->push_back(torch::nn::ReLU());
  add_convolution(stem, 16, 32, 2);
  stem->push_back(torch::nn::ReLU());
  add_convolution(block, 32, 32, 1);
  block->push_back(torch::nn::ReLU());
  add_convolution(block, 32, 32, 1);
  register_module("stem", stem);
  register_module("block", block);
  register_module("head", head);
  // LibTorch's own scale, but not its generator, which runs side by side would share.
  const RandomScope scope(seed);
  head->bias.detach().zero_();
  for (const Tensor& weight : parameters()) {
    if (weight.dim() > 1)
      weight.detach().copy_(normal(weight.sizes()) / std::sqrt(3 * weight[0].numel()));
  }
}

Tensor ResidualCnn::forward(const Tensor& x) {
  const Tensor h = stem->forward(x);
  return head((h + block->forward(h)).relu().flatten(1));
}

}  // namespace gvi::experiments
