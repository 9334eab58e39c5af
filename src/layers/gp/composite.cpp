// Kernels that are made of others.

#include <algorithm>

#include "base/error.hpp"
#include "gvi/gp/kernel.hpp"

namespace gvi {
namespace {

/// A sum or a product. Independent random features combine just as their kernels do.
class Combined final : public KernelModule<Combined> {
 public:
  Combined(Kernel left, Kernel right, bool multiplies)
      : left_(std::move(left)), right_(std::move(right)), multiplies_(multiplies) {
    if (!left_ || !right_) detail::refuse("gvi::Kernel: a part of a sum or a product is empty");
    register_module("left", left_.ptr());
    register_module("right", right_.ptr());
  }
  void reset() override {
    own("left", left_);
    own("right", right_);
  }
  void pretty_print(std::ostream& out) const override {
    out << (multiplies_ ? "gvi::Kernel(product)" : "gvi::Kernel(sum)");
  }

  Tensor forward(const Tensor& x, const Tensor& z) const override {
    return join(left_->forward(x, z), right_->forward(x, z));
  }
  Tensor diagonal(const Tensor& x) const override {
    return join(left_->diagonal(x), right_->diagonal(x));
  }
  Tensor random_features(const Tensor& x, std::int64_t count) const override {
    const Tensor first = left_->random_features(x, count);
    const Tensor second = right_->random_features(x, count);
    return first.defined() && second.defined() ? join(first, second) : Tensor();
  }

 private:
  Tensor join(const Tensor& a, const Tensor& b) const { return multiplies_ ? a * b : a + b; }

  Kernel left_;
  Kernel right_;
  bool multiplies_;
};

class OnColumns final : public KernelModule<OnColumns> {
 public:
  OnColumns(Kernel kernel, std::vector<std::int64_t> columns)
      : kernel_(std::move(kernel)), columns_(std::move(columns)) {
    if (!kernel_ || columns_.empty() || std::ranges::min(columns_) < 0)
      detail::refuse("gvi::on_columns: it needs a kernel, and one or more columns, counted from 0");
    register_module("kernel", kernel_.ptr());
  }
  void reset() override { own("kernel", kernel_); }
  void pretty_print(std::ostream& out) const override {
    out << "gvi::on_columns(" << at::IntArrayRef(columns_) << ")";
  }

  Tensor forward(const Tensor& x, const Tensor& z) const override {
    return kernel_->forward(chosen(x), chosen(z));
  }
  Tensor diagonal(const Tensor& x) const override { return kernel_->diagonal(chosen(x)); }
  Tensor random_features(const Tensor& x, std::int64_t count) const override {
    return kernel_->random_features(chosen(x), count);
  }

 private:
  Tensor chosen(const Tensor& x) const {
    const std::int64_t last = std::ranges::max(columns_);
    if (last >= x.size(-1))
      detail::refuse("gvi::on_columns: there is no column ", last, " (from 0) among ", x.size(-1),
                     " inputs");
    return x.index_select(-1, torch::tensor(columns_, x.options().dtype(torch::kLong)));
  }

  Kernel kernel_;
  std::vector<std::int64_t> columns_;
};

}  // namespace

Kernel operator+(const Kernel& a, const Kernel& b) {
  return std::make_shared<Combined>(a, b, false);
}

Kernel operator*(const Kernel& a, const Kernel& b) {
  return std::make_shared<Combined>(a, b, true);
}

Kernel on_columns(const Kernel& kernel, std::vector<std::int64_t> columns) {
  return std::make_shared<OnColumns>(kernel, std::move(columns));
}

}  // namespace gvi
