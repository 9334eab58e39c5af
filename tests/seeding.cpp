#include <catch2/reporters/catch_reporter_event_listener.hpp>

#include "test.hpp"

#include <catch2/reporters/catch_reporter_registrars.hpp>

namespace gvi::test {

/// Every run of every test starts from the same seed, on one thread.
class Seeding : public Catch::EventListenerBase {
 public:
  using EventListenerBase::EventListenerBase;
  void testRunStarting(const Catch::TestRunInfo& /*info*/) override { at::set_num_threads(1); }
  void testCasePartialStarting(const Catch::TestCaseInfo& /*info*/,
                               std::uint64_t /*part*/) override {
    torch::manual_seed(0);
  }
};
CATCH_REGISTER_LISTENER(Seeding)

}  // namespace gvi::test
