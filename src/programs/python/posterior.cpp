// A mean-field posterior over the parameters of a Python module, trained by natural gradients.

#include "python/bindings.hpp"

namespace gvi::python {
namespace {

/// Stands in for the Python module, with copies of its parameters.
struct Copies : torch::nn::Module {
  explicit Copies(const NamedTensors& parameters) {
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
/// gradient that they then have is traced back to the posterior by the next draw or step.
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
    if (trains) trace_gradients();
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
    const auto has_gradient = [](const Slot& slot) { return slot.parameter.grad().defined(); };
    if (std::ranges::none_of(slots_, has_gradient)) {
      for (Slot& slot : slots_) slot.draw.reset();
    }
    drawing_ = false;
  }

  void step(double rate) {
    require_no_draw("step()");
    trace_gradients();
    if (!std::exchange(traced_, false)) return;
    read_means();
    const torch::AutoGradMode graph(true);
    objective_->divergence().backward();
    require_finite_gradients();
    optimiser_->param_groups()[0].options().set_lr(rate);
    optimiser_->step();
    optimiser_->zero_grad();
    show_means();
  }

  void zero_grad() {
    optimiser_->zero_grad();
    traced_ = false;
  }

  std::vector<Tensor> sd() const {
    const torch::NoGradGuard no_grad;
    std::vector<Tensor> all;
    all.reserve(slots_.size());
    for (const Slot& slot : slots_)
      all.push_back(Pair(slot.block).q().log_scale.exp().reshape(slot.block->shape()));
    return all;
  }

  /// A default prior's scale depends on the starting weights, so it is saved too.
  py::bytes save() {
    require_no_draw("state_dict()");
    read_means();
    torch::serialize::OutputArchive archive;
    archive << objective_.ptr() << *optimiser_;
    std::vector<double> scales;
    for (const Slot& slot : slots_) {
      if (const auto* prior = slot.block->prior().as<GaussianPriorImpl>())
        scales.push_back(prior->scale());
    }
    archive.write("prior_scales", c10::IValue(scales));
    std::ostringstream bytes;
    archive.save_to(bytes);
    return bytes.str();
  }

  /// The means stay the module's own.
  void load(const std::string& bytes) {
    require_no_draw("load_state_dict()");
    torch::serialize::InputArchive archive;
    archive.load_from(bytes.data(), bytes.size());
    archive >> objective_.ptr() >> *optimiser_;
    c10::IValue saved;
    archive.read("prior_scales", saved);
    const std::vector<double> scales = saved.toDoubleVector();
    for (std::size_t i = 0; i < scales.size(); ++i)
      slots_.at(i).block->set_prior(GaussianPrior(scales[i]));
  }

 private:
  struct Slot {
    Tensor mean() const { return block->mean().detach(); }

    Tensor parameter;
    RandomTensor block;
    std::optional<std::int64_t> padding;
    Tensor draw = {};  // the last one for training, until its gradient is traced
  };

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

  void trace_gradients() {
    std::vector<Tensor> draws;
    std::vector<Tensor> gradients;
    for (Slot& slot : slots_) {
      const Tensor draw = std::exchange(slot.draw, {});
      const Tensor gradient = std::exchange(slot.parameter.mutable_grad(), {});
      if (!gradient.defined()) continue;
      if (!draw.defined()) {
        throw std::runtime_error(
            "a gradient came from the posterior mean; compute the loss, and call backward(), "
            "inside `with optimiser.draw():`");
      }
      draws.push_back(draw);
      gradients.push_back(gradient.to_dense().to(draw.options()));
    }
    if (draws.empty()) return;
    torch::autograd::backward(draws, gradients);
    traced_ = true;
  }

  void require_finite_gradients() {
    Tensor total = torch::zeros({});
    for (const Tensor& parameter : objective_->parameters()) {
      if (parameter.grad().defined()) total = total + parameter.grad().sum();
    }
    if (total.isfinite().item<bool>()) return;
    optimiser_->zero_grad();
    throw NumericalError(
        "the gradient is not finite, so no step was taken; check the batch for NaN, or lower the "
        "learning rate");
  }

  std::vector<Slot> slots_;
  Objective objective_ = nullptr;
  std::unique_ptr<NaturalGradient> optimiser_;
  bool drawing_ = false;
  bool traced_ = false;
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
      .def("save", &Posterior::save)
      .def("load", &Posterior::load);
}

}  // namespace gvi::python
