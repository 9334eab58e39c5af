#pragma once

#include "bindings.hpp"

namespace gvi::python {

/// Settings from a dictionary of those that the user gave. A list may be one value, or text with
/// commas, as on the command line. With a `prior`, the rest are as an update keeps them.
Settings settings_from(const py::dict& given, const Model* prior);

/// Those that this kind of model reads.
py::dict settings_to_dict(const Settings& settings);

/// Each setting's name and help.
std::vector<std::pair<std::string, std::string>> settings_help();

}  // namespace gvi::python
