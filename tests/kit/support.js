import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));
export const LOCKDOG = resolve(ROOT, process.env.CARGO_TARGET_DIR ?? "target", "debug/lockdog");

/** A directory that is removed when test `t` ends. */
export function scratchDirectory(t) {
  const directory = mkdtempSync(join(tmpdir(), "lockdog-kit-"));
  t.after(() => rmSync(directory, { recursive: true }));
  return directory;
}

/**
 * Starts `binary` and reads its output until every pattern has matched. Returns the first capture
 * of each, and `stop`, which ends it as Ctrl-C would and gives its exit code.
 */
export async function start(binary, args, patterns, options = {}) {
  const child = spawn(binary, args, options);
  const exited = once(child, "exit");
  let output = "";
  await new Promise((ready, failed) => {
    for (const stream of [child.stdout, child.stderr]) {
      stream.on("data", (text) => {
        output += text;
        if (patterns.every((pattern) => pattern.test(output))) ready();
      });
    }
    exited.then(() => failed(new Error(`${binary} ${args.join(" ")} ended early:\n${output}`)), failed);
  });
  const stop = async () => {
    child.kill("SIGINT");
    return (await exited)[0];
  };
  return { captures: patterns.map((pattern) => output.match(pattern)[1]), stop };
}

export const ANY_PORT = "--web.listen-address=127.0.0.1:0";
export const PAGE_URL = /(http:\/\/[\d.]+:\d+)\s/;
export const REDIS_URL = /(redis:\/\/[\d.]+:\d+)\s/;
