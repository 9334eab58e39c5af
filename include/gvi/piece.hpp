#pragma once

#include <torch/nn/cloneable.h>
#include <torch/nn/pimpl.h>
#include <torch/types.h>

#include <concepts>
#include <cstdint>
#include <memory>
#include <sstream>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

// What losses, divergences, likelihoods, families and priors share. Each is a LibTorch module that
// clones deeply, and refuses to load an archive that does not suit it.
namespace gvi {

using torch::Tensor;
using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

/// A computation left the region where it is defined. Bad arguments throw std::invalid_argument.
class NumericalError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// How an expectation is evaluated.
enum class Method : std::uint8_t { closed_form, quadrature, monte_carlo };

/// Shares any module that implements `Interface`. `gvi::Loss`, `gvi::Divergence` and their
/// siblings are pieces, and convert from the holder of any such module.
template <class Interface>
class Piece {
 public:
  Piece() = default;

  template <std::derived_from<Interface> Impl>
  Piece(const std::shared_ptr<Impl>& impl) : module_(impl), interface_(impl.get()) {}

  template <std::derived_from<Interface> Impl>
  Piece(const torch::nn::ModuleHolder<Impl>& holder) : Piece(holder.ptr()) {}

  explicit operator bool() const { return interface_ != nullptr; }
  Interface* operator->() const { return &**this; }
  Interface& operator*() const {
    if (interface_ == nullptr) throw std::invalid_argument("gvi::Piece: the piece is empty");
    return *interface_;
  }

  /// Calls `forward`, as a LibTorch holder does.
  template <class... Arguments>
  auto operator()(Arguments&&... arguments) const {
    return (**this).forward(std::forward<Arguments>(arguments)...);
  }

  /// The module itself, for `parameters()`, `to()` or `register_module()`.
  const std::shared_ptr<torch::nn::Module>& ptr() const { return module_; }

  /// The implementation if it is an `Impl`, else null.
  template <class Impl>
  Impl* as() const {
    return dynamic_cast<Impl*>(interface_);
  }

  /// A deep copy.
  Piece clone() const {
    Piece copy;
    if (module_) {
      copy.module_ = module_->clone();
      copy.interface_ = dynamic_cast<Interface*>(copy.module_.get());
    }
    return copy;
  }

  /// The module's own line of printed output, such as "gvi::RenyiDivergence(alpha=2.5)".
  std::string describe() const {
    std::ostringstream out;
    if (module_) module_->pretty_print(out);
    return out.str();
  }

 private:
  std::shared_ptr<torch::nn::Module> module_;
  Interface* interface_ = nullptr;
};

namespace detail {

/// torch::load would resize a tensor to suit the archive, misread one of another dtype, and ignore
/// what the module lacks. gvi's modules convert the dtype, and refuse the rest.
class CheckedLoading {
 public:
  virtual ~CheckedLoading() = default;
  /// How the weights are laid out, where their tensors' own shapes do not show it.
  virtual std::vector<std::int64_t> saved_layout() const { return {}; }

 protected:
  void save_checked(const torch::nn::Module& self, torch::serialize::OutputArchive& archive) const;
  static void load_checked(torch::nn::Module& self, torch::serialize::InputArchive& archive);
};

template <class Derived>
class CheckedModule : public torch::nn::Cloneable<Derived>, public CheckedLoading {
 public:
  void save(torch::serialize::OutputArchive& archive) const override {
    save_checked(*this, archive);
  }
  void load(torch::serialize::InputArchive& archive) override { load_checked(*this, archive); }
};

}  // namespace detail

/// The base of a cloneable module that implements `Interface`.
template <class Derived, class Interface>
class PieceModule : public detail::CheckedModule<Derived>, public Interface {
 public:
  /// Override it to `own` each parameter, and call it from the constructor.
  void reset() override {}

 protected:
  /// Registers a fresh copy of `tensor` as a parameter, trainable if `tensor` is.
  void own(const std::string& name, Tensor& tensor) {
    tensor = this->register_parameter(name, tensor.detach().clone(), tensor.requires_grad());
  }

  /// Registers a fresh copy of `piece` as a child.
  template <class Other>
  void own(const std::string& name, Piece<Other>& piece) {
    piece = piece.clone();
    if (piece) this->register_module(name, piece.ptr());
  }
};

}  // namespace gvi
