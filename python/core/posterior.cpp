// The optimiser for a PyTorch module's parameters, and the posterior that it gives.

#include <pybind11/functional.h>

#include "bindings.hpp"

namespace gvi::python {
namespace {

using Group = std::tuple<double, std::tuple<double, double>, double,
                         double>;  // lr, betas, eps and weight_decay

std::unique_ptr<VariationalAdam> make_optimiser(
    std::int64_t rows, std::int64_t steps, std::int64_t batch_size, const std::string& divergence,
    std::optional<double> weight, std::optional<std::int64_t> warm_up,
    const std::optional<std::string>& prior, std::uint64_t seed,
    const std::function<void(const std::string&)>& log) {
  return std::make_unique<VariationalAdam>(
      std::vector<torch::optim::OptimizerParamGroup>(), 0,
      VariationalAdamOptions{rows, steps, batch_size, make_divergence(divergence), weight, warm_up,
                             prior ? make_prior(*prior) : Prior(), seed, /*fused=*/true,
                             [log](const Message& message) { log(message.text); }});
}

void take_step(VariationalAdam& optimiser, const std::vector<Group>& groups) {
  for (std::size_t k = 0; k < groups.size(); ++k) {
    const auto& [rate, betas, eps, decay] = groups[k];
    dynamic_cast<torch::optim::AdamWOptions&>(optimiser.param_groups().at(k).options())
        .lr(rate)
        .betas(betas)
        .eps(eps)
        .weight_decay(decay);
  }
  optimiser.step();
}

}  // namespace

void bind_posterior(py::module_& module) {
  py::class_<WeightPosterior>(module, "WeightPosterior")
      .def(py::init<NamedTensors, NamedTensors, NamedTensors>())
      .def_static("load", &WeightPosterior::load, WithoutGil())
      .def_static("of_trained", &posterior_of_trained, WithoutGil())
      .def("save", &WeightPosterior::save, WithoutGil())
      .def("draw", &WeightPosterior::draw, WithoutGil())
      .def_readonly("mean", &WeightPosterior::mean)
      .def_readonly("sd", &WeightPosterior::sd)
      .def_readonly("buffers", &WeightPosterior::buffers);
  py::class_<VariationalAdam>(module, "Optimiser")
      .def(py::init(&make_optimiser))
      .def("add_group",
           [](VariationalAdam& optimiser, const std::vector<Tensor>& parameters) {
             optimiser.add_param_group(torch::optim::OptimizerParamGroup(parameters));
           })
      .def("describe",
           [](VariationalAdam& optimiser, const Tensor& parameter, bool is_point,
              std::optional<std::int64_t> fixed_row, const std::vector<std::int64_t>& whole_shape,
              std::int64_t shard) {
             optimiser.describe(parameter, {is_point, fixed_row, whole_shape, shard});
           })
      .def("step", &take_step, WithoutGil())
      .def("train", &VariationalAdam::train, WithoutGil())
      .def("eval", &VariationalAdam::eval, WithoutGil())
      .def("holds_draw", &VariationalAdam::holds_draw)
      .def("begin_draw", &VariationalAdam::begin_draw, WithoutGil())
      .def("end_draw", &VariationalAdam::end_draw, WithoutGil())
      .def("divergence_weight", &VariationalAdam::divergence_weight, WithoutGil())
      .def("posterior", &VariationalAdam::posterior, WithoutGil())
      .def("state_of", &VariationalAdam::state_of, WithoutGil())
      .def("state_changed", &VariationalAdam::state_changed, WithoutGil())
      .def("assign", &VariationalAdam::assign, WithoutGil())
      .def("probes", &VariationalAdam::probes, WithoutGil())
      .def("note_gradients", &VariationalAdam::note_gradients, WithoutGil());
}

}  // namespace gvi::python
