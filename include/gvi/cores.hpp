#pragma once

namespace gvi {

/// The cores that this process may keep busy: those of its affinity mask, or fewer if a container's
/// quota says so. It suits RunOptions::workers.
int available_cores();

}  // namespace gvi
