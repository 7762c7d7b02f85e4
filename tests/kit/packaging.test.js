// The crate as its users get it: from an archive, from git, and as a dependency.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { copyFileSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { ANY_PORT, LOCKDOG, PAGE_URL, REDIS_URL, ROOT, scratchDirectory, start } from "./support.js";

const TARGET = join(LOCKDOG, "../..");

/**
 * Runs a program in `directory`. Cargo reuses the dependencies that the checkout has compiled,
 * but puts what it makes in `directory`, away from the binary that other tests are running.
 */
function run(directory, program, ...args) {
  const env = { ...process.env, CARGO_BUILD_BUILD_DIR: TARGET, CARGO_TARGET_DIR: join(directory, "target"), CARGO_INCREMENTAL: "0" };
  return execFileSync(program, args, { cwd: directory, env, encoding: "utf8", stdio: "pipe" });
}

/** Unpacks the output of `cargo package` as `directory`/lockdog. */
function unpackArchive(directory) {
  run(directory, "cargo", "package", "--manifest-path", join(ROOT, "Cargo.toml"), "--locked", "--no-verify", "--allow-dirty");
  mkdirSync(join(directory, "lockdog"));
  // Without -m the files would look older than an earlier build, and cargo would reuse that.
  run(directory, "sh", "-c", "tar -xmzf target/package/lockdog-*.crate -C lockdog --strip-components 1");
}

/** Installs, removes the copy that it came from, and runs the demo and an agent. */
async function installAndRun(t, directory, ...source) {
  // A profile of its own keeps this build of lockdog apart from the checkout's.
  const apart = "--config=profile.dev.package.lockdog.debug=false";
  run(directory, "cargo", "install", ...source, "--locked", "--debug", apart, "--root", ".");
  rmSync(join(directory, "lockdog"), { recursive: true });
  const binary = join(directory, "bin/lockdog");
  const demo = await start(binary, ["demo", ANY_PORT, "--lease=6s"], [REDIS_URL, /STALLED/], { cwd: directory, signal: t.signal });
  const agent = await start(binary, ["agent", ANY_PORT, "--redis", demo.captures[0]], [PAGE_URL], { cwd: directory, signal: t.signal });
  const get = async (path) => (await fetch(agent.captures[0] + path)).text();
  assert.match(await get("/"), /<title>lockdog/);
  assert.match(await get("/metrics"), /^lockdog_build_info/m);
  assert.deepEqual([await agent.stop(), await demo.stop()], [0, 0]);
}

test("cargo install from a package archive", { timeout: 900_000 }, async (t) => {
  const directory = scratchDirectory(t);
  unpackArchive(directory);
  await installAndRun(t, directory, "--path", "lockdog");
});

test("cargo install from a git URL", { timeout: 900_000 }, async (t) => {
  const directory = scratchDirectory(t);
  run(directory, "git", "clone", "--quiet", ROOT, "lockdog");
  await installAndRun(t, directory, "--git", pathToFileURL(join(directory, "lockdog")).href, "lockdog");
});

test("a separate crate builds the README's example", (t) => {
  const directory = scratchDirectory(t);
  unpackArchive(directory);
  const [, example] = readFileSync(join(ROOT, "README.md"), "utf8").match(/^```rust.*\n([^]*?)^```/m);
  writeFileSync(join(directory, "main.rs"), example);
  // prometheus's default features change its data model for lockdog too, so they are on here.
  writeFileSync(join(directory, "Cargo.toml"), `
    package = { name = "reader", edition = "2024" }
    bin = [{ name = "reader", path = "main.rs" }]
    workspace = { exclude = ["lockdog"] }
    profile.dev.debug = false

    [dependencies]
    lockdog = { path = "lockdog", default-features = false, features = ["otlp"] }
    prometheus = "0.14"
    tokio = { version = "1", features = ["full"] }
  `);
  copyFileSync(join(ROOT, "Cargo.lock"), join(directory, "Cargo.lock"));
  run(directory, "cargo", "build");
});

test("without default features the library has no command-line, terminal, HTTP or OTLP crate", () => {
  const tree = run(ROOT, "cargo", "tree", "--locked", "--no-default-features", "--edges", "normal", "--prefix", "none");
  assert.match(tree, /^redis /m);
  assert.doesNotMatch(tree, /^(clap|ratatui|crossterm|hyper|opentelemetry|prost)/m);
});
