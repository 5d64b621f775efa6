import com.google.common.hash.BloomFilter;
import com.google.common.hash.Funnels;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.function.Predicate;

/** Prints Guava's row of bench_filter's table, measured the same way after a run that warms up the JIT. */
public final class GuavaBench {
  private static final double RATE = 1e-4;
  private static final int BATCH = 4096;
  private static final long MOST_PROBES = 10_000_000;

  private record Timing(double nanosecondsPerKey, long passed) {}

  private static Timing timeKeys(long first, long count, Predicate<byte[]> work) {
    byte[][] keys = new byte[BATCH][];
    long spent = 0;
    long passed = 0;
    for (long done = 0; done < count; done += BATCH) {
      int size = (int) Math.min(BATCH, count - done);
      for (int i = 0; i < size; i++) keys[i] = Long.toString(first + done + i).getBytes(StandardCharsets.US_ASCII);
      long began = System.nanoTime();
      for (int i = 0; i < size; i++) passed += work.test(keys[i]) ? 1 : 0;
      spent += System.nanoTime() - began;
    }
    return new Timing((double) spent / count, passed);
  }

  private static String measure(long keys) throws IOException {
    BloomFilter<byte[]> filter = BloomFilter.create(Funnels.byteArrayFunnel(), keys, RATE);
    long probes = Math.min(keys, MOST_PROBES);
    Timing insert = timeKeys(0, keys, filter::put);
    Timing present = timeKeys(keys - probes, probes, filter::mightContain);
    Timing absent = timeKeys(keys, probes, filter::mightContain);
    if (present.passed() != probes) throw new IllegalStateException("Guava lost keys");
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    filter.writeTo(bytes);
    return String.format("| Guava | %.1f | %.1f | %.1f | %.1f | %.4f %% |", insert.nanosecondsPerKey(),
        present.nanosecondsPerKey(), absent.nanosecondsPerKey(), 8.0 * bytes.size() / keys,
        100.0 * absent.passed() / probes);
  }

  public static void main(String[] arguments) throws IOException {
    measure(500_000);
    System.out.println(measure(Long.parseLong(arguments[0])));
  }
}
