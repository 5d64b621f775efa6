#include "keyset/fence/pacer.hpp"

#include <gtest/gtest.h>

#include "keyset/fence/poll_board.hpp"

namespace bloomgate::keyset {
namespace {

TEST(Pacer, OverlapsNoPollsOfANearbyDatabaseEvenAfterAStall) {
  Pacer pacer(2000);
  for (const Duration took : {Duration(100us), Duration(100us), Duration(2s), Duration(100us)}) {
    pacer.note_answer(took, false);
    EXPECT_EQ(pacer.depth(), 1U);
    EXPECT_LE(pacer.round_trip(), 100us);
  }
}

TEST(Pacer, SpreadsPollsOverALongWireWithinTheBudget) {
  Pacer pacer(10);
  for (int poll = 0; poll < 10; ++poll) pacer.note_answer(60ms, poll >= 2);
  const Instant now = steady_now();
  pacer.note_start(now, 1);
  EXPECT_EQ(pacer.depth(), 6U);
  EXPECT_EQ(pacer.next_overlap(now), now + 10ms);
  for (int poll = 1; poll < 16; ++poll) pacer.note_start(now, 1);
  EXPECT_EQ(pacer.next_overlap(now), now + 100ms);
}

TEST(Pacer, StopsOverlappingForAWhileWherePollsQueue) {
  Pacer pacer(2000);
  for (int poll = 0; poll < 2; ++poll) pacer.note_answer(60ms, false);
  EXPECT_EQ(pacer.depth(), 2U);
  pacer.note_answer(90ms, true);
  for (int poll = 0; poll < 20; ++poll) {
    EXPECT_EQ(pacer.depth(), 1U);
    pacer.note_answer(60ms, false);
  }
  EXPECT_EQ(pacer.depth(), 2U);
}

TEST(PollBoard, ProvesOverlappingPollsOneByOneAndAllowsForDistance) {
  PollBoard board(250ms);
  board.set_round_trip(700ms);
  const Instant now = steady_now();
  for (const Duration offset : {0ms, 100ms, 200ms}) board.start(now + offset);
  EXPECT_FALSE(board.is_overdue(now + 1500ms));
  board.succeed(2);
  EXPECT_EQ(board.proven(), 1U);
  EXPECT_EQ(board.proven_start(), now);
  EXPECT_TRUE(board.is_overdue(now + 101ms + board.timeout()));
  board.succeed(0);
  EXPECT_EQ(board.proven(), 3U);
  EXPECT_EQ(board.proven_start(), now + 200ms);
  EXPECT_FALSE(board.is_polling());
}

}  // namespace
}  // namespace bloomgate::keyset
