#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <list>
#include <random>
#include <thread>

#include "net/event_coalescing.hpp"
#include "net/listener.hpp"

namespace bloomgate::net {
namespace {

// As a container's default profile does, but to the calling thread alone.
void forbid_io_uring() {
  auto filter = std::to_array<sock_filter>({BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_io_uring_setup, 0, 1),
                                            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
                                            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)});
  const sock_fprog program{filter.size(), filter.data()};
  ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

// One end of a connection, which keeps all that it hears.
struct End final : Stream::Handler {
  End(Loop& loop, int descriptor, std::function<void()> on_event, bool reads = true)
      : stream(adopt(loop, {descriptor, {}}, nullptr)), changed(std::move(on_event)) {
    stream->set_handler(*this);
    if (reads) stream->read();
  }

  void on_input() override {
    heard += stream->input();
    stream->consume(stream->input().size());
    stream->shrink_input();
    stream->read();
  }
  void on_input_end(bool /*clean*/) override {
    has_ended = true;
    changed();
  }
  void on_partly_sent() override {
    backlogs.push_back(stream->unsent());
    changed();
  }
  void on_write_failed() override {
    has_failed = true;
    changed();
  }

  std::unique_ptr<Stream> stream;
  std::function<void()> changed;
  std::string heard;
  std::vector<std::size_t> backlogs;
  bool has_ended = false;
  bool has_failed = false;
};

// More connections than the ring has entries, whose buffers are small enough to fill.
class Streams : public testing::TestWithParam<bool> {
 protected:
  static constexpr std::size_t kConnections = 300;

  void SetUp() override {
    std::signal(SIGPIPE, SIG_IGN);
    for (std::size_t i = 0; i < kConnections; ++i) {
      std::array<int, 2> pair{};
      ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair.data()), 0);
      const int small = 4096;
      setsockopt(pair[0], SOL_SOCKET, SO_SNDBUF, &small, sizeof small);
      writers.emplace_back(loop, pair[0], [this] { stop_if_done(); });
      readers.emplace_back(loop, pair[1], [this] { stop_if_done(); });
    }
  }

  void run_until(std::function<bool()> condition) {
    is_done = std::move(condition);
    Timer limit(loop, [this] { loop.stop(); });
    limit.expire_after(30s);
    std::thread([this] {
      if (!GetParam()) forbid_io_uring();
      const bool has_ring = loop.use_io_uring();
      EXPECT_TRUE(GetParam() || !has_ring);
      loop.run();
    }).join();
    ASSERT_TRUE(is_done());
  }

  bool readers_have_ended() const { return std::ranges::all_of(readers, &End::has_ended); }

  Loop loop;
  std::list<End> writers;
  std::list<End> readers;

 private:
  void stop_if_done() {
    if (is_done()) loop.stop();
  }

  std::function<bool()> is_done;
};

TEST_P(Streams, DeliverEveryKindOfWriteWholeAndInOrder) {
  std::mt19937 random(1);
  const auto text = std::make_shared<std::string>(100'000, '\0');
  for (char& c : *text) c = static_cast<char>(random());
  const std::shared_ptr file = MemoryFile::copy_of(*text);
  ASSERT_TRUE(file);

  std::vector<std::string> written;
  for (End& writer : writers) {
    std::string& all = written.emplace_back();
    for (int i = 0; i < 6; ++i) {
      const std::string head = std::to_string(random());
      const std::size_t offset = random() % 50'000;
      const std::size_t size = random() % (random() % 2 == 0 ? 200 : 30'000);
      const std::array owners{Owner{}, Owner{text}, Owner{file, file.get()}};
      const Owner& owner = owners[random() % owners.size()];
      const std::string_view body = (owner.file != nullptr ? file->bytes() : *text).substr(offset, size);
      writer.stream->write(head, body, owner);
      all.append(head).append(body);
    }
    writer.stream->end_output();
  }
  run_until([this] { return readers_have_ended(); });
  EXPECT_TRUE(std::ranges::equal(readers, written, {}, &End::heard));
  for (const End& writer : writers) EXPECT_EQ(writer.stream->unsent(), 0U);
}

// A stall is timed from the last of these reports.
TEST_P(Streams, ReportEachAdvanceOfALongWrite) {
  const std::shared_ptr file = MemoryFile::copy_of(std::string(200'000, 'x'));
  ASSERT_TRUE(file);
  for (End& writer : writers) {
    writer.stream->write("head", file->bytes(), {file, file.get()});
    writer.stream->end_output();
  }
  run_until([this] { return readers_have_ended(); });
  for (const End& writer : writers) {
    ASSERT_FALSE(writer.backlogs.empty());
    EXPECT_GT(writer.backlogs.back(), 0U);
    EXPECT_EQ(std::ranges::adjacent_find(writer.backlogs, std::less_equal()), writer.backlogs.end());
  }
}

TEST_P(Streams, SendWhatWasWrittenJustBeforeTheyWereClosed) {
  for (End& writer : writers) writer.stream->write("last words");
  writers.clear();
  run_until([this] { return readers_have_ended(); });
  for (const End& reader : readers) EXPECT_EQ(reader.heard, "last words");
}

// Such a stream first has to wait when its socket is full.
TEST_P(Streams, FinishALongWriteThoughTheyNeverRead) {
  std::array<int, 2> pair{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair.data()), 0);
  End writer(
      loop, pair[0], [] {}, /*reads=*/false);
  End reader(loop, pair[1], [this] { loop.stop(); });
  const std::string text(1'000'000, 'x');
  writer.stream->write(text);
  writer.stream->end_output();
  run_until([&] { return reader.has_ended; });
  EXPECT_EQ(reader.heard.size(), text.size());
}

TEST_P(Streams, ReportAWriteToAPeerThatHasLeft) {
  readers.clear();
  for (End& writer : writers) writer.stream->write("anyone?");
  run_until([this] { return std::ranges::all_of(writers, &End::has_failed); });
  for (const End& writer : writers) EXPECT_EQ(writer.stream->unsent(), 0U);
}

INSTANTIATE_TEST_SUITE_P(WithAndWithoutIoUring, Streams, testing::Bool());

// Whether the last of these turns calls for a pause. The connections take turns, `per_turn` of them at a time.
bool pauses(std::size_t connections, std::size_t per_turn, Duration between_turns, Duration before_last = 0s) {
  EventCoalescing coalescing;
  std::vector<EventCoalescing::Window> last_windows(connections);
  Instant now = Instant{} + 1h;
  for (std::size_t turn = 0, next = 0; turn <= 1000; ++turn) {
    coalescing.begin_turn(now += between_turns + (turn == 1000 ? before_last : 0s));
    for (std::size_t i = 0; i < per_turn; ++i) coalescing.note(last_windows[next++ % connections]);
  }
  return coalescing.calls_for_pause();
}

TEST(EventCoalescing, CallsForAPauseOnlyAfterASmallTurnAmongManyBusyConnections) {
  EXPECT_TRUE(pauses(256, 2, 20us));
  EXPECT_FALSE(pauses(16, 2, 20us));
  EXPECT_FALSE(pauses(10'000, 2, 200us));
  EXPECT_FALSE(pauses(256, 64, 500us));
  EXPECT_FALSE(pauses(256, 2, 20us, 1s));
}

}  // namespace
}  // namespace bloomgate::net
