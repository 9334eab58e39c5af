#include "bindings.hpp"

PYBIND11_MODULE(_core, module) {
  using namespace gvi::python;
  py::register_local_exception<gvi::NumericalError>(module, "NumericalError", PyExc_RuntimeError);
  // NOLINTNEXTLINE(performance-unnecessary-value-param): pybind11 sets the signature
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      if (thrown) std::rethrow_exception(thrown);
    } catch (const c10::Error& error) {
      py::set_error(PyExc_RuntimeError, error.what_without_backtrace());
    }
  });
  bind_models(module);
  bind_fitting(module);
  bind_own_models(module);
  bind_pieces(module);
  bind_posterior(module);
}
