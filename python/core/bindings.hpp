#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>
#include <torch/csrc/utils/pybind.h>

#include "gvi/gvi.hpp"

// The private module gvi._core. gvi/_core.pyi lists what it holds.
namespace gvi::python {

namespace py = pybind11;

/// For a call that touches no Python object.
using WithoutGil = py::call_guard<py::gil_scoped_release>;

void bind_models(py::module_& module);
void bind_fitting(py::module_& module);
void bind_own_models(py::module_& module);
void bind_pieces(py::module_& module);
void bind_posterior(py::module_& module);

}  // namespace gvi::python
