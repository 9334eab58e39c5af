#pragma once

#include <torch/nn/modules/container/sequential.h>

#include <functional>
#include <mutex>
#include <optional>
#include <ranges>
#include <tuple>

#include "gvi/family/random_tensor.hpp"

/// make_bayesian(): a posterior over any module's parameters, with no change to the module's code.
namespace gvi {

/// One trainable parameter, as a filter of make_bayesian() sees it.
struct ParameterChoice {
  std::string name;  // as in named_parameters(); a tied one is offered once, by its first name
  Tensor value;
  bool random = true;
  /// The prior starts as N(0, s²). For a matrix or a kernel, s² is 2 / fan-in, and for a vector it
  /// is 0.1. If the parameter's own mean square is larger, s² is that.
  BlockOptions block = {};
};

using ParameterFilter = std::function<void(ParameterChoice&)>;

/// N(weights, scale²) on each coordinate, which holds a posterior near trained weights.
Prior centred_prior(const Tensor& weights, double scale);

namespace detail {

/// A posterior over another module's parameters. They share their memory with its mean, and hold a
/// draw only while that module runs.
class BayesianModule : public torch::nn::Module, public CheckedLoading {
 public:
  struct Slot {
    std::string name;
    Tensor parameter;
    RandomTensor block;
    mutable Tensor mean = {};  // what the parameter was last given to hold
    mutable bool trains = true;
    std::optional<std::int64_t> padding = {};  // an embedding's row that is never drawn
  };

  /// A line for each parameter of the module: that it is random, or why it was left.
  std::string describe() const;
  /// The posterior of the parameter of this name.
  RandomTensor block(const std::string& name) const;

  void pretty_print(std::ostream& out) const override;
  void train(bool on = true) override;
  bool is_training() const noexcept override { return module_->is_training(); }
  void to(torch::Device device, torch::Dtype dtype, bool non_blocking = false) override;
  void to(torch::Dtype dtype, bool non_blocking = false) override;
  void to(torch::Device device, bool non_blocking = false) override;
  void save(torch::serialize::OutputArchive& archive) const override;
  void load(torch::serialize::InputArchive& archive) override;

 protected:
  BayesianModule(std::shared_ptr<torch::nn::Module> module, const ParameterFilter& filter);
  /// A deep copy.
  BayesianModule(const BayesianModule& other, const std::optional<torch::Device>& device);

  /// Calls a module's `forward` on these tensors, and with the numbers of an earlier call.
  using Repeat = std::function<void(torch::nn::Module&, const std::vector<Tensor>&)>;
  struct Call {
    std::vector<Tensor> inputs = {};
    Repeat repeat = {};
  };
  /// The call that needs no numbers, if the module has one.
  virtual Repeat plain_repeat() const { return {}; }

  /// Runs `work` under one draw. It returns the tensors that a backward pass may start from.
  void run(const std::function<std::vector<Tensor>()>& work, const Call& call);

  std::shared_ptr<torch::nn::Module> module_;

 private:
  friend std::vector<Tensor> stand_ins(const torch::nn::Module& module);

  void register_children();
  void show_means() const;
  /// Takes up what the user did to the module since the last draw.
  void follow_module() const;

  /// What is known of BatchNorm's statistics under a draw.
  struct BatchNorms {
    std::vector<std::int64_t> numbers;  // of those that were in training mode for the last batch
    Call batch;                         // that batch, which is never saved
    /// In its place after loading: what each draw adds to each one's mean, `[draws, channels]`.
    std::vector<Tensor> shifts;
  };

  void remember(const Call& call);
  /// Runs `work` under one of a fixed set of draws, with the running means moved to suit it.
  void run_normalised(const std::function<std::vector<Tensor>()>& work, const Call& call);
  /// The `shifts` of all those draws.
  std::vector<Tensor> saved_shifts() const;

  struct ParameterReport {
    std::string name;
    std::int64_t size = 0;
    std::string reason;  // why it was left as it was; empty if it was made random
  };

  struct Lock {
    std::recursive_mutex mutex;
    bool drawing = false;
  };

  std::vector<Slot> slots_;
  std::vector<ParameterReport> report_;
  BatchNorms norms_;
  std::shared_ptr<Lock> lock_ = std::make_shared<Lock>();
};

/// The parameters under `module` that only show a posterior's mean, and so are not trained.
std::vector<Tensor> stand_ins(const torch::nn::Module& module);

template <class T>
void collect_tensors(const T& value, std::vector<Tensor>& found) {
  if constexpr (std::convertible_to<T, Tensor>) {
    found.push_back(value);
  } else if constexpr (requires { std::tuple_size<T>::value; }) {
    std::apply([&](const auto&... each) { (collect_tensors(each, found), ...); }, value);
  } else if constexpr (std::ranges::range<T>) {
    for (const auto& each : value) collect_tensors(each, found);
  } else if constexpr (requires { value.has_value(), *value; }) {
    if (value.has_value()) collect_tensors(*value, found);
  } else {
    static_assert(std::is_scalar_v<T>,
                  "gvi must see the tensors that a Bayesian module returns: call draw() with a "
                  "function that returns them alone, or in a tuple or a container");
  }
}

template <class Impl>
class DrawingModule : public BayesianModule {
 public:
  /// The original module, which holds the posterior mean.
  std::shared_ptr<Impl> module() const { return std::dynamic_pointer_cast<Impl>(module_); }

  /// Calls `function` with the module under one draw: for its other methods, or for several calls
  /// that must share the draw. Every tensor that is to be differentiated must be in the result.
  template <std::invocable<Impl&> Function>
  auto draw(const Function& function) {
    return under_draw(function, {});
  }

 protected:
  using BayesianModule::BayesianModule;

  template <class... Arguments>
  auto forward_under_draw(Arguments&&... arguments) {
    Call call;
    if constexpr (((std::same_as<std::decay_t<Arguments>, Tensor> ||
                    std::is_arithmetic_v<std::decay_t<Arguments>> ||
                    std::is_enum_v<std::decay_t<Arguments>>) &&
                   ...)) {
      (collect_tensors(arguments, call.inputs), ...);
      call.repeat = repeat_with(arguments...);
    }
    return under_draw([&](Impl& m) { return m.forward(std::forward<Arguments>(arguments)...); },
                      call);
  }

  template <class... Arguments>
  static Repeat repeat_with(Arguments... arguments) {
    const auto set = []<class T>(T& argument, const auto& next) {
      if constexpr (std::same_as<T, Tensor>) argument = next();
    };
    (set(arguments, [] { return Tensor(); }), ...);  // it must not keep a graph alive
    return [=](torch::nn::Module& module, const std::vector<Tensor>& inputs) {
      [[maybe_unused]] auto next = inputs.begin();
      std::tuple copies{arguments...};
      std::apply(
          [&](auto&... each) {
            (set(each, [&] { return *next++; }), ...);
            dynamic_cast<Impl&>(module).forward(each...);
          },
          copies);
    };
  }

 private:
  template <class Function>
  auto under_draw(const Function& function, const Call& call) {
    std::optional<std::decay_t<std::invoke_result_t<Function, Impl&>>> result;
    const auto work = [&] {
      std::vector<Tensor> found;
      collect_tensors(result.emplace(function(*module())), found);
      return found;
    };
    run(work, call);
    return *std::move(result);  // NOLINT(bugprone-unchecked-optional-access): run() filled it
  }
};

template <class Impl>
concept TakesOneTensor = std::same_as<Impl, torch::nn::SequentialImpl> ||
                         std::is_invocable_r_v<Tensor, decltype(&Impl::forward), Impl&, Tensor>;

template <class Impl>
struct Forwarding : DrawingModule<Impl> {
  using DrawingModule<Impl>::DrawingModule;

  /// The module's own forward, under one draw from the posterior, in `eval()` too.
  template <class... Arguments>
  auto forward(Arguments&&... arguments) {
    return this->forward_under_draw(std::forward<Arguments>(arguments)...);
  }
};

/// A Sequential cannot hold a module whose forward is a template.
template <TakesOneTensor Impl>
struct Forwarding<Impl> : DrawingModule<Impl> {
  using DrawingModule<Impl>::DrawingModule;

  Tensor forward(const Tensor& x) { return this->forward_under_draw(x); }

 protected:
  BayesianModule::Repeat plain_repeat() const override { return this->repeat_with(Tensor()); }
};

}  // namespace detail

/// What make_bayesian() returns, inside a holder.
template <class Impl>
class BayesianImpl final : public detail::Forwarding<Impl> {
 public:
  BayesianImpl(const std::shared_ptr<Impl>& module, const ParameterFilter& filter)
      : detail::Forwarding<Impl>(module, filter) {}

  /// Needs a cloneable module.
  std::shared_ptr<torch::nn::Module> clone(
      const std::optional<torch::Device>& device = std::nullopt) const override {
    return std::shared_ptr<BayesianImpl>(new BayesianImpl(*this, device));
  }

 private:
  BayesianImpl(const BayesianImpl& other, const std::optional<torch::Device>& device)
      : detail::Forwarding<Impl>(other, device) {}

  void clone_(torch::nn::Module& other, const std::optional<torch::Device>& device) override {
    *this = BayesianImpl(dynamic_cast<BayesianImpl&>(other), device);
  }
};

template <class Impl>
class Bayesian : public torch::nn::ModuleHolder<BayesianImpl<Impl>> {
 public:
  using torch::nn::ModuleHolder<BayesianImpl<Impl>>::ModuleHolder;

  /// Calls `forward`. LibTorch's own operator cannot, if that is a template.
  template <class... Arguments>
  auto operator()(Arguments&&... arguments) const {
    return this->ptr()->forward(std::forward<Arguments>(arguments)...);
  }
};

/// A posterior over the trainable parameters of any module, starting at their present values. The
/// module is shared, not copied: it keeps the posterior mean, and its own forward uses that.
///
///     auto net = gvi::make_bayesian(model, [](gvi::ParameterChoice& p) {
///       p.random = p.name.starts_with("head.");
///       p.block.prior = gvi::centred_prior(p.value, 0.1);
///     });
template <std::derived_from<torch::nn::Module> Impl>
Bayesian<Impl> make_bayesian(const std::shared_ptr<Impl>& module,
                             const ParameterFilter& filter = {}) {
  return std::make_shared<BayesianImpl<Impl>>(module, filter);
}

template <class Impl>
Bayesian<Impl> make_bayesian(const torch::nn::ModuleHolder<Impl>& module,
                             const ParameterFilter& filter = {}) {
  return make_bayesian(module.ptr(), filter);
}

}  // namespace gvi
