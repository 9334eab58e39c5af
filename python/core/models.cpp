// Tables, fitted models and their predictions.

#include <pybind11/numpy.h>

#include "bindings.hpp"

namespace gvi::python {
namespace {

/// Each column is a name, and an array of numbers, a list of texts, or labels: their type, a list
/// of them, their order, and whether that ranks them.
Table table_of(const std::vector<std::pair<std::string, py::object>>& given,
               const std::string& decimal, const std::string& dates,
               const std::vector<std::string>& na) {
  using enum Column::Type;
  static const std::map<std::string, Column::Type> types{
      {"text", text}, {"integer", integer}, {"real", real}, {"boolean", boolean}};
  std::vector<Column> columns;
  columns.reserve(given.size());
  for (const auto& [name, cells] : given) {
    if (py::isinstance<py::list>(cells)) {
      columns.push_back({name, cells.cast<std::vector<std::string>>()});
    } else if (py::isinstance<py::tuple>(cells)) {
      auto [type, labels, order, is_ranked] =
          cells.cast<std::tuple<std::string, Column::Labels, std::vector<std::string>, bool>>();
      columns.push_back({name, std::move(labels), types.at(type), std::move(order), is_ranked});
    } else {
      const py::array_t<double, py::array::c_style | py::array::forcecast> array(cells);
      columns.push_back({name, std::vector(array.data(), array.data() + array.size())});
    }
  }
  const py::gil_scoped_release released;
  return Table::from_columns(columns, {.decimal = decimal, .dates = dates, .na = na});
}

std::pair<Tensor, std::vector<Message>> inputs_of(const Model& model, const Table& table) {
  std::vector<Message> messages;
  Tensor x = model.inputs(table, [&](const Message& message) { messages.push_back(message); });
  return {x, messages};
}

void bind_predictive(py::module_& module) {
  py::class_<Predictive>(module, "Predictive")
      .def("mean", &Predictive::mean, WithoutGil())
      .def("sd", &Predictive::sd, WithoutGil())
      .def("model_sd", &Predictive::model_sd, WithoutGil())
      .def("noise_sd", &Predictive::noise_sd, WithoutGil())
      .def("quantile", &Predictive::quantile, WithoutGil())
      .def("interval", &Predictive::interval, WithoutGil())
      .def("log_density", &Predictive::log_density, WithoutGil())
      .def("cdf", &Predictive::cdf, WithoutGil())
      .def("crps", &Predictive::crps, WithoutGil())
      .def("probabilities", &Predictive::probabilities, WithoutGil())
      .def("entropy", &Predictive::entropy, WithoutGil())
      .def("mutual_information", &Predictive::mutual_information, WithoutGil());
  py::class_<Joint>(module, "Joint")
      .def("function", &Joint::function, WithoutGil())
      .def("targets", &Joint::targets, WithoutGil());
}

}  // namespace

void bind_models(py::module_& module) {
  py::class_<Message>(module, "Message")
      .def_readonly("code", &Message::code)
      .def_readonly("text", &Message::text)
      .def_property_readonly("is_warning",
                             [](const Message& m) { return m.level == Message::Level::warning; });
  py::class_<Table>(module, "Table").def(py::init(&table_of));
  bind_predictive(module);
  py::class_<Effect>(module, "Effect")
      .def_readonly("column", &Effect::column)
      .def_property_readonly("is_date",
                             [](const Effect& e) { return e.kind == Effect::Kind::date; })
      .def_readonly("importance", &Effect::importance)
      .def_readonly("values", &Effect::values)
      .def_readonly("labels", &Effect::labels)
      .def_readonly("mean", &Effect::mean)
      .def_readonly("lower", &Effect::lower)
      .def_readonly("upper", &Effect::upper);
  py::class_<Model>(module, "Model")
      .def_static("load", &Model::load, WithoutGil())
      .def("save", &Model::save, WithoutGil())
      .def("describe", &Model::describe, WithoutGil())
      .def("coefficient_draws", &Model::coefficient_draws, WithoutGil())
      .def(
          "effects",
          [](const Model& model, const Tensor& x, std::int64_t columns, double level) {
            return effects(model, x, {.columns = columns, .level = level});
          },
          WithoutGil())
      .def("encoding", [](const Model& model) { return model.encoding().to_json(); })
      .def("leave_one_out", &Model::leave_one_out, WithoutGil())
      .def("inputs", &inputs_of, WithoutGil())
      .def("targets", &Model::targets, WithoutGil())
      .def(
          "predict", [](const Model& model, const Tensor& x) { return model.predict(x); },
          WithoutGil())
      .def(
          "predict_joint",
          [](const Model& model, std::int64_t draws, std::uint64_t seed) {
            return model.predict_joint({.draws = draws, .seed = seed});
          },
          WithoutGil());
}

}  // namespace gvi::python
