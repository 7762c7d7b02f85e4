// Holds one lock until it is killed: holder.js LIBRARY PORT NAME renewed|fixed

import { Queue, Worker } from "bullmq";
import Redis from "ioredis";
import { Mutex, Semaphore } from "redis-semaphore";

const LEASE_MS = 12_000;

const [library, port, name, mode] = process.argv.slice(2);
const connection = new Redis(Number(port), "127.0.0.1", { maxRetriesPerRequest: null });
const fixed = mode === "fixed";

if (library === "bullmq") {
  const workForEver = () => new Promise(() => console.log("held"));
  new Worker(name, workForEver, { connection, lockDuration: LEASE_MS, skipLockRenewal: fixed });
  await new Queue(name, { connection }).add("job", {});
} else {
  const options = { lockTimeout: LEASE_MS, ...(fixed && { refreshInterval: 0 }) };
  const lock =
    library === "mutex" ? new Mutex(connection, name, options) : new Semaphore(connection, name, 2, options);
  await lock.acquire();
  console.log("held");
}
