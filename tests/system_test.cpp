// What gvi assumes of the system around it.

#include "base/control_group.hpp"
#include "mpi/plugin.hpp"
#include "test.hpp"

namespace gvi::test {

TEST_CASE("Limits come from the process's own control group and its parents", "[system]") {
  const Folder root;
  const auto write = [&](const std::string& name, const std::string& text) {
    fs::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  };
  CHECK(std::isinf(detail::group_limits(root / "").bytes));
  SECTION("version 2") {
    write("proc/self/cgroup", "0::/jobs/one\n");
    write("sys/fs/cgroup/jobs/memory.max", "3000\n");
    write("sys/fs/cgroup/jobs/cpu.max", "max 100000\n");
    write("sys/fs/cgroup/jobs/one/memory.max", "max\n");
    write("sys/fs/cgroup/jobs/one/cpu.max", "150000 100000\n");
    write("sys/fs/cgroup/jobs/two/memory.max", "5\n");
  }
  SECTION("version 1") {
    write("proc/self/cgroup", "5:memory:/jobs/one\n4:cpu,cpuacct:/jobs/one\n");
    write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
    write("sys/fs/cgroup/memory/jobs/one/memory.limit_in_bytes", "3000\n");
    for (const std::string group : {"jobs", "jobs/one"}) {
      write("sys/fs/cgroup/cpu,cpuacct/" + group + "/cpu.cfs_quota_us",
            group == "jobs" ? "150000" : "-1");
      write("sys/fs/cgroup/cpu,cpuacct/" + group + "/cpu.cfs_period_us", "100000");
    }
  }
  CHECK(detail::group_limits(root / "").bytes == 3000);
  CHECK(detail::group_limits(root / "").cores == 1.5);
}

TEST_CASE("A sum over ranks is cut into counts that fit an int", "[system]") {
  const std::int64_t total = GENERATE(5LL, (1LL << 31) - 1, 1LL << 31, 5'000'000'000LL);
  std::int64_t reached = 0;
  in_mpi_pieces(total, [&](std::int64_t first, int count) {
    CHECK((first == reached && count > 0));
    reached += count;
  });
  CHECK(reached == total);
}

}  // namespace gvi::test
