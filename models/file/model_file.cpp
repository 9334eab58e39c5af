#include "base/error.hpp"
#include "base/round.hpp"
#include "catalogue/catalogue.hpp"
#include "file/serialise.hpp"
#include "gvi/data/output.hpp"
#include "gvi/models/names.hpp"
#include "gvi/random.hpp"
#include "model/coefficients.hpp"
#include "model/sampling.hpp"
#include "table/encode/schema.hpp"
#include "table/io/json.hpp"

namespace gvi {
namespace detail {
namespace {

Tensor from_list(const Json& json, std::size_t size) {
  const auto values = json.get<std::vector<double>>();
  if (values.size() != size) refuse("a list in its description has the wrong length");
  return torch::tensor(values, torch::kFloat64);
}

constexpr std::string_view offsets_name = ".mean_offsets";

template <class Tensors>
bool has_offsets(const Tensors& tensors) {
  return std::ranges::any_of(tensors,
                             [](const auto& item) { return item.first.ends_with(offsets_name); });
}

/// What older files lack, and older readers can do without.
void read_extras(const Json& description, ModelState& state) {
  const auto& [shift, scale] = state.inputs;
  if (description.contains("input_range")) {
    const Json& range = description.at("input_range");
    state.input_extent = {from_list(range.at("low"), shift.numel()),
                          from_list(range.at("high"), shift.numel()), shift};
  } else {  // no standardised value exceeds the root of the number of rows
    const Tensor reach =
        scale * (state.settings.scaling == "none" || state.settings.scaling == "robust"
                     ? 1e100
                     : std::sqrt(static_cast<double>(std::max<std::int64_t>(state.rows, 100))) / 3);
    state.input_extent = {shift - reach, shift + reach, shift};
  }
  if (description.contains("earlier_rows"))
    state.earlier_rows = whole_field(description, "earlier_rows");
  state.counted_rows =
      whole_field(description, description.contains("counted_rows") ? "counted_rows" : "rows");
  const auto [least, most] = std::minmax({state.rows, state.counted_rows, state.earlier_rows});
  if (least < 0 || most > (1LL << 60)) refuse("its number of rows is impossible");
  if (description.contains("validation")) {
    description.at("validation").get_to(state.validation);
    state.best_epoch = whole_field(description, "best_epoch");
    if (state.best_epoch < 1 || state.best_epoch > std::ssize(state.validation))
      refuse("its best epoch is impossible");
  }
  for (std::size_t k = 0; k < state.members.size() && chains_of(state.settings) > 0; ++k)
    state.members[k].disagreement = description.at("disagreement").at(k);
  if (description.contains("exact"))
    state.exact = from_list(description.at("exact"), 3 * coefficient_count(state))
                      .view({coefficient_count(state), 3});
  if (description.contains("posterior_sd")) {
    state.posterior_sd =
        from_list(description.at("posterior_sd"),
                  state.is_mixed() ? state.formula->layout.fixed : coefficient_count(state));
    state.degrees_of_freedom = whole_field(description, "degrees_of_freedom");
    if (state.degrees_of_freedom < 0) refuse("its degrees of freedom are impossible");
  }
  state.named = {description.value("group", ""), description.value("time", ""),
                 description.value("weight", "")};
  state.members[0].loss_weight = description.value("found_loss_weight", 1.0);
  state.is_replayed = description.value("replayed", false);
  for (const Json& group : description.value("unusual_groups", Json::array())) {
    const UnusualGroup& own = state.unusual.emplace_back(
        UnusualGroup{whole_field(group, "term"), whole_field(group, "level"),
                     group.at("discounted"), group.at("distance")});
    if (!state.is_mixed() || own.term < 0 || own.term >= std::ssize(state.formula->layout.groups) ||
        own.level < 0 || own.level >= state.formula->layout.groups[own.term].levels)
      refuse("an unusual group is impossible");
  }
  if (description.contains("checksum")) whole_field(description, "checksum").get_to(state.checksum);
  if (description.contains("regions")) {
    const std::size_t width = 1 + 2 * shift.numel();
    const Json& cells = description.at("regions");
    state.regions = from_list(cells, std::max(cells.size() / width, std::size_t{1}) * width)
                        .view({-1, 1 + 2 * shift.numel()});
    if (!(state.regions.select(1, 0) > 0).all().item<bool>()) refuse("its regions are impossible");
  }
  if (!description.contains("loss_log_variance")) return;
  for (std::size_t k = 0; k < state.members.size(); ++k) {
    state.members[k].loss_log_variance =
        from_list(description.at("loss_log_variance").at(k), state.targets.shift.numel());
  }
}

Json coarse_range(const Extent& extent) {
  std::vector<double> low = to_list(extent.low);
  std::vector<double> high = to_list(extent.high);
  for (std::size_t j = 0; j < low.size(); ++j) {
    const double width = high[j] - low[j];
    low[j] = coarsened(low[j], width, Round::down);
    high[j] = coarsened(high[j], width, Round::up);
  }
  return {{"low", low}, {"high", high}};
}

Json description_of(const ModelState& state) {
  Json json{{"gvi_version", GVI_VERSION},
            {"rows", state.rows},
            {"settings", settings_to_json(state.settings)},
            {"prior_family", state.prior_family},
            {"encoding",
             Json::parse((state.formula ? state.formula->encoding : state.encoding).to_json())},
            {"input_range", coarse_range(state.input_extent)},
            {"earlier_rows", state.earlier_rows}};
  if (state.counted_rows != state.rows) json["counted_rows"] = state.counted_rows;
  if (!state.validation.empty())
    json.update({{"validation", state.validation}, {"best_epoch", state.best_epoch}});
  if (state.exact.defined() && state.exact.isfinite().all().item<bool>())
    json["exact"] = to_list(state.exact);
  if (state.posterior_sd.defined())
    json.update({{"posterior_sd", to_list(state.posterior_sd)},
                 {"degrees_of_freedom", state.degrees_of_freedom}});
  for (const auto& [key, column] : {std::pair("group", state.named.group),
                                    {"time", state.named.time},
                                    {"weight", state.named.weight}}) {
    if (!column.empty()) json[key] = column;
  }
  if (state.is_mixed()) json["found_loss_weight"] = state.members[0].loss_weight;
  if (state.formula) json["formula"] = state.formula->to_json();
  for (const auto& [term, level, discounted, distance] : state.unusual)
    json["unusual_groups"].push_back(
        {{"term", term}, {"level", level}, {"discounted", discounted}, {"distance", distance}});
  if (state.is_replayed) json["replayed"] = true;
  if (state.checksum != 0) json["checksum"] = state.checksum;
  if (state.regions.defined()) json["regions"] = to_list(state.regions);
  for (const ModelState& partner : state.partners) {
    json["partners"].push_back(description_of(partner));
    json["partners"].back().erase("encoding");
    json["partners"].back().erase("formula");
  }
  if (!state.features.empty()) json["features"] = state.features.to_json();
  for (const Member& member : state.members) {
    if (chains_of(state.settings) > 0) json["disagreement"].push_back(member.disagreement);
    if (member.loss_log_variance.defined())
      json["loss_log_variance"].push_back(to_list(member.loss_log_variance));
  }
  return json;
}

/// The members that the description calls for, with arbitrary values.
void build_members(ModelState& state, double stored_numbers) {
  const Settings& settings = state.settings;
  double needed = parameter_count(settings, state.encoding, state.first_width());
  if (!state.prior_family.empty()) {
    Settings earlier = settings;
    earlier.family = state.prior_family;
    needed +=
        parameter_count(resolve(earlier, state.encoding), state.encoding, state.first_width()) / 2;
  }
  if (needed * static_cast<double>(settings.ensemble) > stored_numbers) {
    refuse("it holds fewer numbers than its architecture needs");
  }
  const RandomScope scope(0);
  const std::int64_t rows = reads_setting(settings, "inducing") ? settings.inducing : 1;
  const Tensor x = normal({rows, state.network_width()}, torch::kFloat64);
  for (std::int64_t k = 0; k < settings.ensemble; ++k) {
    Member& member = state.members.emplace_back(build_member(state, x));
    member.network.ptr()->eval();
    for (auto& [name, block] : random_tensors(member.network.ptr())) {
      if (state.prior_family.empty()) break;
      block->set_prior(FittedPrior(make_family(state.prior_family)(block->family()->mean(), 1)));
    }
    if (chains_of(settings) > 0) make_room_for_draws(member, settings);
  }
}

void build_mixed_member(ModelState& state, const Archive& archive, double stored_numbers) {
  const MixedLayout& layout = state.formula->layout;
  const std::int64_t draws = chains_of(state.settings) * draws_per_chain(state.settings);
  const auto precision = archive.tensors.find("members.0.mixed.precision");
  const std::int64_t entries =
      precision != archive.tensors.end() ? std::ssize(precision->second.bytes) / 16 : 0;
  const double needed = static_cast<double>(layout.effects() + layout.dense()) *
                        static_cast<double>(draws > 0 ? draws : 1 + layout.dense());
  if (needed > stored_numbers) refuse("it holds fewer numbers than its formula needs");
  Member& member = state.members.emplace_back(build_member(state, {}));
  if (member.likelihood->outputs() != 1 || state.settings.ensemble != 1 ||
      !state.features.empty() || !state.prior_family.empty())
    refuse("its settings do not suit its formula");
  member.mixed = std::make_shared<MixedPosterior>(layout, draws, entries);
  if (draws > 0) make_room_for_draws(member, state.settings);
}

/// One fit. `archive` holds its tensors, and no others.
ModelState fit_from(const Json& description, const Archive& archive, const Encoding& encoding,
                    const std::shared_ptr<const Formula>& formula) {
  ModelState state;
  state.formula = formula;
  state.encoding = formula ? formula->design_encoding : encoding;
  state.settings = resolve(settings_from_json(description.at("settings")), state.encoding);
  state.format_version = archive.version;
  state.rows = whole_field(description, "rows");
  state.prior_family = description.value("prior_family", "");
  const auto ones = [](const auto& names) {
    return torch::ones({std::ssize(names)}, torch::kFloat64);
  };
  state.inputs = {.shift = ones(state.encoding.input_names()),
                  .scale = ones(state.encoding.input_names())};
  state.targets = {.shift = ones(state.encoding.target_names()),
                   .scale = ones(state.encoding.target_names())};
  state.calibration = ones(state.encoding.target_names());
  if (description.contains("features"))
    state.features = Features::from_json(description.at("features"), state.encoding);
  if (Treatments(state.settings).linear && state.features.empty())
    refuse("its features are missing");
  double numbers = 0;
  for (const auto& [name, stored] : archive.tensors)
    numbers += static_cast<double>(stored.bytes.size()) / 4;
  state.is_mixed() ? build_mixed_member(state, archive, numbers) : build_members(state, numbers);
  for (const Member& member : state.members) {
    if (!member.mixed && has_offsets(archive.tensors))
      shift_outputs(member.network, torch::zeros({member.likelihood->outputs()}));
  }

  const auto read = [&](const std::string& name) {
    const auto found = archive.tensors.find(name);
    if (found == archive.tensors.end()) refuse("it has no tensor ", name);
    return restore(found->second);
  };
  const auto wanted = named_tensors(state);
  for (const auto& [name, tensor] : wanted) {
    const Tensor value = read(name);
    if (value.sizes() != tensor.sizes() || value.scalar_type() != stored_dtype(tensor)) {
      refuse("tensor ", name, " is ", value.sizes(), ", but the architecture needs ",
             tensor.sizes());
    }
    const bool is_factor = !name.starts_with("members.") && !name.ends_with(".shift");
    if (!(is_factor ? value.log() : value).isfinite().all().item<bool>()) {
      refuse("tensor ", name, " holds an impossible value");
    }
    tensor.copy_(value);
  }
  if (archive.tensors.size() != wanted.size() + 2)
    refuse("it holds tensors that its architecture lacks");
  if (state.is_mixed()) state.members[0].mixed->check();
  read_extras(description, state);
  state.history = history_from_tensor(read("history"));
  const Tensor discounted = read("discounted").to(torch::kFloat64);
  // Versions 1 and 2 also held each row's target and prediction, which are not kept.
  if (discounted.dim() != 2 || discounted.size(1) != (archive.version < 3 ? 4 : 2))
    refuse("the discounted rows have the wrong shape");
  const auto cells = discounted.accessor<double, 2>();
  for (std::int64_t i = 0; i < discounted.size(0); ++i) {
    if (!(cells[i][0] >= 0 && cells[i][0] < 1e15)) refuse("a discounted row is impossible");
    state.discounted.push_back({static_cast<std::int64_t>(cells[i][0]), cells[i][1]});
  }
  return state;
}

ModelState state_from(Archive archive) {
  const Json description = parse_description(archive);
  const Encoding encoding = Encoding::from_json(description.at("encoding").dump());
  const Settings settings = settings_from_json(description.at("settings"));
  const auto formula =
      settings.formula.empty()
          ? nullptr
          : std::make_shared<const Formula>(description.at("formula"), encoding, settings);
  std::vector<ModelState> partners;
  for (const Json& each : description.value("partners", Json::array())) {
    const std::string prefix = text("partners.", partners.size(), ".");
    Archive own{.description = {}, .tensors = {}, .version = archive.version};
    for (auto item = archive.tensors.lower_bound(prefix);
         item != archive.tensors.end() && item->first.starts_with(prefix);
         item = archive.tensors.erase(item))
      own.tensors[item->first.substr(prefix.size())] = std::move(item->second);
    partners.push_back(fit_from(each, own, encoding, formula));
  }
  ModelState state = fit_from(description, archive, encoding, formula);
  for (const ModelState& partner : partners) {
    if (state.is_mixed() || !can_mix(state.settings, partner.settings))
      refuse("its fits cannot be mixed");
  }
  state.partners = std::move(partners);
  return state;
}

void store_fit(const ModelState& state, const std::string& prefix, Archive& archive) {
  for (const auto& [name, tensor] : named_tensors(state))
    archive.tensors[prefix + name] = store(tensor);
  archive.tensors[prefix + "history"] = store(history_to_tensor(state.history));
  std::vector<double> cells;
  for (const auto& [line, weight] : state.discounted)
    cells.insert(cells.end(), {static_cast<double>(line), weight});
  archive.tensors[prefix + "discounted"] =
      store(torch::tensor(cells, torch::kFloat64).view({std::ssize(state.discounted), 2}));
}

}  // namespace

Model model_from_archive(const Archive& archive, const std::string& source) {
  try {
    return ModelState::wrap(state_from(archive));
  } catch (const UnknownName& error) {
    refuse(source, " uses the ", error.piece,
           ", which this program lacks; a program must register a piece of its own before it loads "
           "the model");
  } catch (const Json::exception& error) {
    refuse(source, " is not a valid gvi model: ", error.what());
  } catch (const std::invalid_argument& error) {
    refuse(source, " is not a valid gvi model: ", error.what());
  }
}

}  // namespace detail

Model Model::load(const std::filesystem::path& path) {
  return detail::model_from_archive(detail::read_archive(path, "model"), path.string());
}

void Model::save(const std::filesystem::path& path) const {
  detail::Archive archive{.description = detail::description_of(*state_).dump(),
                          .tensors = {},
                          .version = detail::newest_format_version};
  detail::store_fit(*state_, "", archive);
  for (std::size_t k = 0; k < state_->partners.size(); ++k)
    detail::store_fit(state_->partners[k], detail::text("partners.", k, "."), archive);
  detail::model_from_archive(archive, "the model to save");
  OutputFile(path).write(detail::encode_archive(archive, "model")).commit();
}

}  // namespace gvi
