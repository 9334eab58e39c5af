#include <torch/serialize/input-archive.h>
#include <torch/serialize/output-archive.h>

#include "base/error.hpp"
#include "gvi/piece.hpp"

namespace gvi::detail {
namespace {

using torch::serialize::InputArchive;

constexpr const char* layout_key = "gvi_layout";

torch::OrderedDict<std::string, Tensor> own_tensors(const torch::nn::Module& module) {
  auto tensors = module.named_parameters(/*recurse=*/false);
  tensors.update(module.named_buffers(/*recurse=*/false));
  return tensors;
}

/// Checks the whole tree before anything in it changes.
void check_archive(const torch::nn::Module& module, InputArchive& archive,
                   const std::string& path) {
  const auto* checked = dynamic_cast<const CheckedLoading*>(&module);
  const auto tensors = own_tensors(module);
  const auto children = module.named_children();
  for (const std::string& key : archive.keys()) {
    InputArchive child;
    Tensor saved;
    const bool is_child = archive.try_read(key, child);
    if (is_child && children.contains(key)) {
      check_archive(*children[key], child, path + key + ".");
    } else if (key == layout_key) {
      continue;
    } else if (is_child || (archive.try_read(key, saved) && !tensors.contains(key))) {
      if (checked == nullptr) continue;
      refuse("torch::load: the archive holds ", path, key, ", which ", module.name(),
             " lacks; give it the saved family and prior before loading");
    } else if (saved.defined() && tensors[key].defined()) {
      require(saved.sizes() == tensors[key].sizes(), "torch::load",
              text("the archive's shape for ", path, key), saved.sizes(),
              text(tensors[key].sizes()));
      require(checked != nullptr || saved.dtype() == tensors[key].dtype(), "torch::load",
              text("the archive's dtype for ", path, key), saved.dtype(),
              text(tensors[key].dtype(), "; load into that dtype, and then call to()"));
    }
  }
  if (checked == nullptr) return;
  const std::vector<std::string> keys = archive.keys();
  const auto need = [&](const std::string& name) {
    if (std::ranges::count(keys, name) == 0) refuse("torch::load: the archive has no ", path, name);
  };
  for (const auto& item : tensors) need(item.key());
  for (const auto& child : children) {
    if (child.value()->is_serializable()) need(child.key());
  }
  if (Tensor saved; archive.try_read(layout_key, saved)) {
    const std::vector<std::int64_t> layout = checked->saved_layout();
    saved = saved.cpu();
    const at::IntArrayRef sizes(saved.data_ptr<std::int64_t>(), saved.numel());
    require(sizes == at::IntArrayRef(layout), "torch::load",
            text("the archive's layout for ", path, "weights"), sizes,
            text(at::IntArrayRef(layout)));
  }
}

}  // namespace

void CheckedLoading::save_checked(const torch::nn::Module& self,
                                  torch::serialize::OutputArchive& archive) const {
  self.torch::nn::Module::save(archive);
  if (const std::vector<std::int64_t> sizes = saved_layout(); !sizes.empty())
    archive.write(layout_key, torch::tensor(sizes), /*is_buffer=*/true);
}

void CheckedLoading::load_checked(torch::nn::Module& self, InputArchive& archive) {
  check_archive(self, archive, "");
  const torch::NoGradGuard no_grad;
  for (const auto& item : own_tensors(self)) {
    if (!item.value().defined()) continue;
    Tensor saved;
    archive.try_read(item.key(), saved);
    item.value().copy_(saved);
  }
  for (const auto& child : self.named_children()) {
    if (!child.value()->is_serializable()) continue;
    InputArchive part;
    archive.read(child.key(), part);
    child.value()->load(part);
  }
}

}  // namespace gvi::detail
