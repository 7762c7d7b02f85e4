import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import org.redisson.Redisson;
import org.redisson.api.RBucket;
import org.redisson.api.RFencedLock;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.client.codec.LongCodec;
import org.redisson.config.Config;
import org.redisson.config.ReadMode;

/**
 * Redisson, operated over standard input.
 *
 * <p>Arguments: {@code single|cluster URL WATCHDOG_MS}. Each input line is {@code THREAD ACTION KIND
 * NAME [ARGUMENT...]} and runs on the thread of that name, since Redisson's owners are threads. Each
 * answer is {@code THREAD RESULT}.
 */
public final class Driver {
    private final RedissonClient redisson;

    private Driver(RedissonClient redisson) {
        this.redisson = redisson;
    }

    public static void main(String[] args) throws IOException {
        Config config = new Config();
        config.setLockWatchdogTimeout(Long.parseLong(args[2])).setThreads(2).setNettyThreads(2);
        if (args[0].equals("cluster")) {
            config.useClusterServers()
                    .addNodeAddress(args[1])
                    .setReadMode(ReadMode.MASTER)
                    .setMasterConnectionMinimumIdleSize(2)
                    .setSlaveConnectionMinimumIdleSize(2)
                    .setTimeout(20_000);
        } else {
            config.useSingleServer()
                    .setAddress(args[1])
                    .setConnectionMinimumIdleSize(2)
                    .setTimeout(20_000);
        }
        Driver driver = new Driver(Redisson.create(config));
        IO.println("ready " + driver.redisson.getId());

        Map<String, ExecutorService> threads = new HashMap<>();
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            String[] words = line.split(" ");
            threads.computeIfAbsent(words[0], _ -> Executors.newSingleThreadExecutor())
                    .execute(() -> IO.println(words[0] + " " + driver.answer(words)));
        }
        System.exit(0);
    }

    private String answer(String[] words) {
        try {
            return String.valueOf(perform(words));
        } catch (InterruptedException | RuntimeException error) {
            return "error " + error;
        }
    }

    private Object perform(String[] words) throws InterruptedException {
        RLock lock = lock(words[2], words[3]);
        return switch (words[1]) {
            case "lock" -> acquire(lock);
            case "lock-fixed" -> {
                lock.lock(Long.parseLong(words[4]), TimeUnit.MILLISECONDS);
                yield 0;
            }
            case "try" -> lock.tryLock();
            case "try-for" -> lock.tryLock(Long.parseLong(words[4]), TimeUnit.MILLISECONDS);
            case "held" -> lock.isHeldByCurrentThread();
            case "unlock" -> {
                lock.unlock();
                yield true;
            }
            case "force-unlock" -> lock.forceUnlock();
            case "increment" -> increment(lock, words[4], Integer.parseInt(words[5]));
            case "observe" -> observe(lock, words[4], Integer.parseInt(words[5]));
            default -> throw new IllegalArgumentException("unknown action " + words[1]);
        };
    }

    private RLock lock(String kind, String name) {
        return switch (kind) {
            case "mutex" -> redisson.getLock(name);
            case "fair" -> redisson.getFairLock(name);
            case "fenced" -> redisson.getFencedLock(name);
            case "read" -> redisson.getReadWriteLock(name).readLock();
            case "write" -> redisson.getReadWriteLock(name).writeLock();
            default -> throw new IllegalArgumentException("unknown kind " + kind);
        };
    }

    /** Takes the lock, and returns its fencing token or zero. */
    private static long acquire(RLock lock) {
        if (lock instanceof RFencedLock fenced) {
            return fenced.lockAndGetToken();
        }
        lock.lock();
        return 0;
    }

    /** Adds to a counter by reading, pausing and writing, which only the lock makes safe. */
    private int increment(RLock lock, String key, int times) throws InterruptedException {
        RBucket<Long> counter = redisson.getBucket(key, LongCodec.INSTANCE);
        for (int done = 0; done < times; done++) {
            acquire(lock);
            long value = counter.get();
            Thread.sleep(2);
            counter.set(value + 1);
            lock.unlock();
        }
        return times;
    }

    /** Returns how often the counter changed while the lock was held. */
    private int observe(RLock lock, String key, int times) throws InterruptedException {
        RBucket<Long> counter = redisson.getBucket(key, LongCodec.INSTANCE);
        int changes = 0;
        for (int done = 0; done < times; done++) {
            acquire(lock);
            long value = counter.get();
            Thread.sleep(2);
            changes += counter.get() == value ? 0 : 1;
            lock.unlock();
            Thread.sleep(5);
        }
        return changes;
    }
}
