import java.io.BufferedReader;
import java.io.FileInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.function.LongFunction;
import javax.net.ssl.TrustManagerFactory;
import org.redisson.Redisson;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;
import org.redisson.config.ReadMode;

/** Redisson through its async API. benches/compare/worker/mod.rs describes the protocol. */
public final class Peer {
    private static final int BUCKETS = 1500;

    private RedissonClient redisson;
    private long cycles;

    private Peer() {}

    public static void main(String[] args) {
        Peer peer = new Peer();
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        try {
            for (String line = input.readLine(); line != null; line = input.readLine()) {
                IO.println("ok " + peer.perform(line.split(" ")));
            }
        } catch (IOException | GeneralSecurityException | InterruptedException | RuntimeException e) {
            exitOn(e);
        }
        System.exit(0);
    }

    private String perform(String[] words)
            throws IOException, GeneralSecurityException, InterruptedException {
        switch (words[0]) {
            case "connect" -> redisson = Redisson.create(configure(words));
            case "disconnect" -> redisson.shutdown();
            case "hold" -> hold(words[1], Integer.parseInt(words[2]));
            case "memory" -> {
                System.gc();
                Runtime runtime = Runtime.getRuntime();
                return Long.toString(runtime.totalMemory() - runtime.freeMemory());
            }
            case "cycle" -> {
                return cycle(words[1], words[2], Integer.parseInt(words[3]), Long.parseLong(words[4]));
            }
            default -> throw new IllegalArgumentException("unknown command " + words[0]);
        }
        return "";
    }

    private static Config configure(String[] words) throws IOException, GeneralSecurityException {
        // Under load, one event loop a core is faster than the default 32.
        int cores = Runtime.getRuntime().availableProcessors();
        Config config = new Config().setNettyThreads(cores);
        switch (words[1]) {
            case "cluster" -> config.useClusterServers().addNodeAddress(words[2]).setTimeout(30_000);
            case "replica" -> config.useMasterSlaveServers()
                    .setMasterAddress(words[2])
                    .addSlaveAddress(words[3])
                    .setReadMode(ReadMode.MASTER)
                    .setTimeout(30_000);
            default -> config.useSingleServer().setAddress(words[2]).setTimeout(30_000);
        }
        if (words[1].equals("tls")) {
            config.setSslTrustManagerFactory(trusting(words[3]));
        }
        return config;
    }

    private static TrustManagerFactory trusting(String caFile)
            throws IOException, GeneralSecurityException {
        KeyStore store = KeyStore.getInstance(KeyStore.getDefaultType());
        store.load(null, null);
        try (InputStream pem = new FileInputStream(caFile)) {
            store.setCertificateEntry("ca", CertificateFactory.getInstance("X.509").generateCertificate(pem));
        }
        var factory = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
        factory.init(store);
        return factory;
    }

    private RLock lock(String kind, String name) {
        return switch (kind) {
            case "mutex" -> redisson.getLock(name);
            case "fair" -> redisson.getFairLock(name);
            case "fenced" -> redisson.getFencedLock(name);
            case "read" -> redisson.getReadWriteLock(name).readLock();
            case "write" -> redisson.getReadWriteLock(name).writeLock();
            case "multi" -> redisson.getMultiLock(
                    redisson.getLock(name + ":0"), redisson.getLock(name + ":1"), redisson.getLock(name + ":2"));
            default -> throw new IllegalArgumentException("unknown kind " + kind);
        };
    }

    private void hold(String prefix, int count) throws InterruptedException {
        int atOnce = 256;
        Semaphore slots = new Semaphore(atOnce);
        for (int index = 0; index < count; index++) {
            slots.acquire();
            redisson.getLock(prefix + index).lockAsync(index).whenComplete((_, error) -> {
                exitOn(error);
                slots.release();
            });
        }
        slots.acquire(atOnce);
    }

    private String cycle(String kind, String names, int tasks, long millis) throws InterruptedException {
        long start = System.nanoTime();
        Run run = new Run(
                start + millis * 1_000_000, names.equals("hot"), new AtomicLongArray(BUCKETS), new CountDownLatch(tasks));
        cycles++;
        for (int task = 0; task < tasks; task++) {
            String name = switch (names) {
                case "hot" -> "lock:bench:hot";
                case "long" -> "lock:bench:" + "z".repeat(1000) + ":" + task;
                default -> "lock:bench:" + task;
            };
            RLock kept = lock(kind, name);
            String stem = name + ":" + cycles + ":";
            run.repeat(names.equals("fresh") ? turn -> lock(kind, stem + turn) : _ -> kept, task + 1, 0);
        }
        run.finished.await();
        StringBuilder answer = new StringBuilder().append(System.nanoTime() - start);
        for (int bucket = 0; bucket < BUCKETS; bucket++) {
            if (run.latencies.get(bucket) > 0) {
                answer.append(' ').append(bucket).append(':').append(run.latencies.get(bucket));
            }
        }
        return answer.toString();
    }

    private record Run(long deadline, boolean waitOnly, AtomicLongArray latencies, CountDownLatch finished) {
        void repeat(LongFunction<RLock> locks, long owner, long turn) {
            long start = System.nanoTime();
            if (start >= deadline) {
                finished.countDown();
                return;
            }
            RLock lock = locks.apply(turn);
            lock.lockAsync(owner).whenComplete((_, lockError) -> {
                exitOn(lockError);
                long granted = System.nanoTime();
                lock.unlockAsync(owner).whenComplete((_, unlockError) -> {
                    exitOn(unlockError);
                    long nanos = (waitOnly ? granted : System.nanoTime()) - start;
                    latencies.incrementAndGet((int) (Math.log(nanos + 1) * 50));
                    repeat(locks, owner, turn + 1);
                });
            });
        }
    }

    private static void exitOn(Throwable error) {
        if (error != null) {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }
}
