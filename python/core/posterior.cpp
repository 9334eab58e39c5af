// A mean-field posterior over the parameters of a Python module, trained by natural gradients.

#include <c10/util/ScopeExit.h>

#include "bindings.hpp"

namespace gvi::python {
namespace {

/// Stands in for the Python module, with copies of its parameters.
struct Copies : torch::nn::Module {
  explicit Copies(const NamedTensors& parameters) : Module("the module") {
    for (auto [name, parameter] : parameters) {
      std::ranges::replace(name, '.', '/');  // LibTorch keeps dots for itself
      register_parameter(name, parameter.detach().clone(torch::MemoryFormat::Contiguous));
    }
  }
};

struct PosteriorOptions {
  std::string divergence;
  double divergence_weight;
  std::int64_t rows;
  std::int64_t steps;
  std::optional<std::string> prior;  // make_bayesian's if it is empty
};

/// The Python parameters hold the means, and a draw between begin_draw() and end_draw(). The
/// gradient that a draw adds to them is traced back to the posterior when it ends.
class Posterior {
 public:
  /// `points` train by Adam. `padding` has each parameter's row that is never drawn, if any.
  Posterior(const NamedTensors& random, const std::vector<std::optional<std::int64_t>>& padding,
            const std::vector<Tensor>& points, const PosteriorOptions& options) {
    const auto network = std::make_shared<torch::nn::Module>();
    const auto bayesian = make_bayesian(std::make_shared<Copies>(random), [&](ParameterChoice& p) {
      if (options.prior) p.block.prior = make_prior(*options.prior);
    });
    network->register_module("random", bayesian.ptr());
    for (std::size_t i = 0; i < points.size(); ++i)
      network->register_parameter(std::to_string(i), points[i]);
    for (const auto& [name, block] : random_tensors(network))
      slots_.push_back({random[slots_.size()].second, block, padding[slots_.size()]});
    // Python computes the loss, so the objective's own is never called.
    objective_ =
        Objective(network, AbsoluteLoss(), make_divergence(options.divergence),
                  {.rows = options.rows, .divergence_weight = {options.divergence_weight}});
    optimiser_ = std::make_unique<NaturalGradient>(objective_,
                                                   NaturalGradientOptions{.steps = options.steps});
  }

  void begin_draw() {
    const bool trains = torch::GradMode::is_enabled();
    const c10::InferenceMode ordinary(false);
    require_no_draw("draw()");
    if (trains) follow_gradients();
    read_means();
    for (Slot& slot : slots_) {
      const torch::AutoGradMode graph(trains);
      Tensor draw = slot.block->forward();
      if (slot.padding) draw = draw.select_scatter(slot.mean()[*slot.padding], 0, *slot.padding);
      slot.parameter.detach().copy_(draw.detach());
      if (trains) slot.draw = draw;
    }
    drawing_ = true;
  }

  void end_draw() {
    show_means();
    drawing_ = false;
    std::vector<Tensor> draws;
    std::vector<Tensor> added;
    for (Slot& slot : slots_) {
      const Tensor draw = std::exchange(slot.draw, {});
      const Tensor total = slot.gradient();
      if (!draw.defined() || !total.defined()) continue;
      draws.push_back(draw);
      added.push_back(slot.traced.defined() ? total - slot.traced : total);
      slot.traced = total.clone();
    }
    if (!draws.empty()) torch::autograd::backward(draws, added);
  }

  void step(double rate) {
    require_no_draw("step()");
    follow_gradients();
    if (std::ranges::none_of(slots_, [](const Slot& slot) { return slot.traced.defined(); }))
      return;
    const auto afterwards = c10::make_scope_exit([&] { zero_grad(); });
    read_means();
    const torch::AutoGradMode graph(true);
    objective_->divergence().backward();
    require_finite_gradients();
    optimiser_->param_groups()[0].options().set_lr(rate);
    optimiser_->step();
    show_means();
  }

  void zero_grad() {
    optimiser_->zero_grad();
    for (Slot& slot : slots_) {
      slot.parameter.mutable_grad().reset();
      slot.traced.reset();
    }
  }

  std::vector<Tensor> sd() const {
    const torch::NoGradGuard no_grad;
    std::vector<Tensor> all;
    all.reserve(slots_.size());
    for (const Slot& slot : slots_)
      all.push_back(Pair(slot.block).q().log_scale.exp().reshape(slot.block->shape()));
    return all;
  }

  /// Copies of all but the means. A default prior's scale depends on the starting weights, so it is
  /// among them.
  std::pair<NamedTensors, NamedTensors> state() const {
    require_no_draw("state_dict()");
    std::pair all(own_tensors(), optimiser_->named_state());
    all.first.emplace_back("prior_scales", torch::tensor(prior_scales(), torch::kFloat64));
    for (NamedTensors* part : {&all.first, &all.second}) {
      for (auto& [name, tensor] : *part) tensor = tensor.detach().clone();
    }
    return all;
  }

  void restore(const std::map<std::string, Tensor>& saved, const NamedTensors& optimiser) {
    require_no_draw("load_state_dict()");
    NamedTensors own = own_tensors();
    const Tensor scales = torch::tensor(prior_scales(), torch::kFloat64);
    own.emplace_back("prior_scales", scales);
    for (const auto& [name, tensor] : own) {
      if (saved.size() != own.size() || !saved.contains(name) ||
          saved.at(name).sizes() != tensor.sizes())
        throw std::invalid_argument("this state is another model's: its " + name + " does not fit");
    }
    optimiser_->restore(optimiser);
    for (const auto& [name, tensor] : own) tensor.detach().copy_(saved.at(name));
    set_prior_scales({scales.data_ptr<double>(), scales.data_ptr<double>() + scales.numel()});
  }

  /// The state as release 0.2 saved it. The means stay the module's own.
  void load_archive(const std::string& bytes) {
    require_no_draw("load_state_dict()");
    torch::serialize::InputArchive archive;
    archive.load_from(bytes.data(), bytes.size());
    archive >> objective_.ptr() >> *optimiser_;
    c10::IValue saved;
    archive.read("prior_scales", saved);
    set_prior_scales(saved.toDoubleVector());
  }

 private:
  struct Slot {
    Tensor mean() const { return block->mean().detach(); }
    Tensor gradient() const {
      const Tensor& own = parameter.grad();
      return own.defined() ? own.detach().to_dense().to(mean().options()) : own;
    }

    Tensor parameter;
    RandomTensor block;
    std::optional<std::int64_t> padding;
    Tensor draw = {};    // while the parameter holds it, for training
    Tensor traced = {};  // the parameter's gradient, as far as the posterior has it
  };

  NamedTensors own_tensors() const {
    NamedTensors all = objective_->named_parameters().pairs();
    std::ranges::copy(objective_->named_buffers().pairs(), std::back_inserter(all));
    std::erase_if(all, [](const auto& item) {
      return item.first.starts_with("network.random.module.") ||
             item.first.ends_with(".family.mean");
    });
    return all;
  }

  std::vector<double> prior_scales() const {
    std::vector<double> scales;
    for (const Slot& slot : slots_) {
      if (const auto* prior = slot.block->prior().as<GaussianPriorImpl>())
        scales.push_back(prior->scale());
    }
    return scales;
  }

  void set_prior_scales(const std::vector<double>& scales) const {
    for (std::size_t i = 0; i < scales.size(); ++i)
      slots_.at(i).block.ptr()->set_prior(GaussianPrior(scales[i]));
  }

  void require_no_draw(const std::string& call) const {
    if (drawing_) throw std::runtime_error("call " + call + " outside `with optimiser.draw():`");
  }

  /// The module is the record of the means, since the user may have loaded, changed or frozen them.
  void read_means() const {
    for (const Slot& slot : slots_) {
      slot.mean().copy_(slot.parameter.detach());
      for (const Tensor& own : slot.block->family().ptr()->parameters())
        own.requires_grad_(slot.parameter.requires_grad());
    }
  }

  void show_means() const {
    for (const Slot& slot : slots_) slot.parameter.detach().copy_(slot.mean());
  }

  /// Since the last draw, the user may have cleared, unscaled or clipped a parameter's gradient.
  /// The posterior's gradients are scaled as it was.
  void follow_gradients() {
    for (Slot& slot : slots_) {
      const Tensor now = slot.gradient();
      if (!slot.traced.defined()) {
        if (!now.defined() || !now.any().item<bool>()) continue;
        throw std::runtime_error(
            "a gradient came from the posterior mean; compute the loss, and call backward(), "
            "inside `with optimiser.draw():`");
      }
      const Tensor was = std::exchange(slot.traced, now.defined() ? now.clone() : now);
      const bool is_cleared = !now.defined();
      if (!is_cleared && now.is_cpu() && now.equal(was)) continue;
      for (const Tensor& own : slot.block->family().ptr()->parameters()) {
        if (is_cleared) own.mutable_grad().reset();
        if (own.grad().defined())
          own.grad().mul_(now.abs().sum() / was.abs().sum().clamp_min(1e-30));
      }
    }
  }

  void require_finite_gradients() {
    Tensor total = torch::zeros({});
    for (const Tensor& parameter : objective_->parameters()) {
      if (parameter.grad().defined()) total = total + parameter.grad().sum();
    }
    if (total.isfinite().item<bool>()) return;
    throw NumericalError(
        "the gradient is not finite, so no step was taken; check the batch for NaN, or lower the "
        "learning rate");
  }

  std::vector<Slot> slots_;
  Objective objective_ = nullptr;
  std::unique_ptr<NaturalGradient> optimiser_;
  bool drawing_ = false;
};

}  // namespace

void bind_posterior(py::module_& module) {
  py::class_<Posterior>(module, "Posterior")
      .def(py::init(
          [](const NamedTensors& random, const std::vector<std::optional<std::int64_t>>& padding,
             const std::vector<Tensor>& points, const std::string& divergence, double weight,
             std::int64_t rows, std::int64_t steps, const std::optional<std::string>& prior) {
            return std::make_unique<Posterior>(
                random, padding, points, PosteriorOptions{divergence, weight, rows, steps, prior});
          }))
      .def("begin_draw", &Posterior::begin_draw, WithoutGil())
      .def("end_draw", &Posterior::end_draw, WithoutGil())
      .def("step", &Posterior::step, WithoutGil())
      .def("zero_grad", &Posterior::zero_grad)
      .def("sd", &Posterior::sd)
      .def("state", &Posterior::state)
      .def("restore", &Posterior::restore)
      .def("load_archive", &Posterior::load_archive);
}

}  // namespace gvi::python
