// Static checks of deploy/. No container engine, cluster or systemd instance is involved.

import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { parse, parseAllDocuments } from "yaml";
import { LOCKDOG, ROOT, scratchDirectory } from "./support.js";

const CHART = "deploy/helm/lockdog";
const REQUIRED = ["--set", "image.repository=example.test/lockdog", "--set", "redis.url=redis://redis:6379"];
const OPERATOR = ["--api-versions", "monitoring.coreos.com/v1"];

const run = (program, ...args) => execFileSync(program, args, { cwd: ROOT, encoding: "utf8", stdio: "pipe" });
const read = (path) => readFileSync(join(ROOT, path), "utf8");

/** The chart's objects, by "Kind/name". */
function rendered(chart, ...options) {
  const documents = parseAllDocuments(run("helm", "template", "lockdog", chart, ...options));
  assert.deepEqual(documents.flatMap((document) => document.errors), []);
  const objects = documents.map((document) => document.toJS());
  return Object.fromEntries(objects.map((object) => [`${object.kind}/${object.metadata.name}`, object]));
}

test("the chart lints, and its version is the crate's", () => {
  run("helm", "lint", CHART, ...REQUIRED);
  assert.equal(run(LOCKDOG, "--version").trim(), `lockdog ${parse(read(`${CHART}/Chart.yaml`)).appVersion}`);
});

test("a packaged chart carries the repository's rules and dashboards", (t) => {
  const directory = scratchDirectory(t);
  const archive = run("helm", "package", CHART, "--destination", directory).match(/\S+\.tgz/)[0];
  const objects = rendered(archive, ...REQUIRED, ...OPERATOR);
  assert.deepEqual(objects["PrometheusRule/lockdog"].spec, parse(read("alerts/lockdog.rules.yml")));
  assert.deepEqual(objects["ConfigMap/lockdog-dashboards"].data, {
    "lockdog-group.json": read("dashboards/group.json"),
    "lockdog-overview.json": read("dashboards/overview.json"),
  });
  const [scrape] = parse(read("alerts/prometheus.yml")).scrape_configs;
  assert.equal(objects["ServiceMonitor/lockdog"].spec.endpoints[0].interval, scrape.scrape_interval);
});

test("the chart needs no Prometheus Operator", () => {
  assert.deepEqual(Object.keys(rendered(CHART, ...REQUIRED)).sort(), [
    "ConfigMap/lockdog", "ConfigMap/lockdog-dashboards", "Deployment/lockdog", "Service/lockdog",
  ]);
});

test("the agent accepts the chart's fullest arguments, and only the Secret has the password", (t) => {
  const directory = scratchDirectory(t);
  const values = {
    redis: { user: "agent", password: "hunter2", tlsSecret: "redis-tls", clientCertificate: true },
    match: ["lock:*", "a: \"b\""],
    config: "[[group]]\nmatch = \"leader:*\"\nhold_limit = \"none\"\n",
    web: { existingSecret: "web", tls: "server" },
    prometheusRule: { labels: { release: "monitoring" }, runbookUrl: "https://wiki.example.test/locks" },
  };
  writeFileSync(join(directory, "values.json"), JSON.stringify(values));
  const { "Secret/lockdog": secret, ...rest } = rendered(CHART, ...REQUIRED, ...OPERATOR, "-f", join(directory, "values.json"));
  assert.equal(atob(secret.data.password), "hunter2");
  assert.doesNotMatch(JSON.stringify(rest), /hunter2/);
  assert.equal(rest["PrometheusRule/lockdog"].metadata.labels.release, "monitoring");
  assert.match(JSON.stringify(rest["PrometheusRule/lockdog"]), /wiki.example.test\/locks#lockdogwatchdogstalled/);

  const pod = rest["Deployment/lockdog"].spec.template.spec;
  const [{ args, volumeMounts, readinessProbe }] = pod.containers;
  assert.deepEqual(volumeMounts.map(({ name }) => name), pod.volumes.map(({ name }) => name));
  assert.deepEqual(readinessProbe.httpGet, { path: "/-/ready", port: "http", scheme: "HTTPS" });
  const contents = { ...rest["ConfigMap/lockdog"].data, "web.yml": "http_server_config: {}" };
  const standIn = (path, mount, name) => {
    assert.ok(volumeMounts.some(({ mountPath }) => mountPath === mount), `nothing is mounted for ${path}`);
    writeFileSync(join(directory, name), contents[name] ?? "");
    return join(directory, name);
  };
  const checked = run(LOCKDOG, ...args.map((arg) => arg.replace(/(\/etc\/.*)\/(.*)/, standIn)), "--check");
  assert.match(checked, /group leader:\*/);
});

test("the chart refuses a password in the URL", () => {
  assert.throws(() => rendered(CHART, ...REQUIRED, "--set", "redis.url=redis://:hunter2@redis"), /redis.existingSecret/);
});

test("the Compose stack is valid, and its files, hosts and commands exist", () => {
  const { services } = parse(run("docker-compose", "--file", "deploy/compose/compose.yaml", "config"));
  for (const { volumes = [], ports = [], build, command } of Object.values(services)) {
    for (const { source } of volumes) assert.ok(existsSync(source), source);
    for (const { host_ip: address } of ports) assert.equal(address, "127.0.0.1");
    if (build) {
      assert.ok(existsSync(join(build.context, build.dockerfile)));
      run(LOCKDOG, ...command, "--help");
    }
  }
  const addresses = [...read("alerts/prometheus.yml").matchAll(/"(\w+):(\d+)"/g)];
  assert.equal(addresses.length, 2);
  for (const [, host, port] of addresses) assert.equal(services[host].ports[0].target, Number(port));
});

test("the image's files are enough to load the program", (t) => {
  const root = scratchDirectory(t);
  run("deploy/rootfs", LOCKDOG, root);
  const files = run("find", root, "-type", "f").trim().split("\n");
  const loader = files.find((file) => /\/ld-/.test(file));
  const libraryPath = files.map((file) => join(file, "..")).join(":");
  const loaded = run(loader, "--library-path", libraryPath, "--list", join(root, "usr/bin/lockdog"));
  const libraries = [...loaded.matchAll(/=> (\S+)/g)].map(([, path]) => path);
  assert.ok(libraries.length > 0 && libraries.every((path) => path.startsWith(root)), loaded);
});

test("the systemd unit verifies, and is well confined", (t) => {
  const unit = join(scratchDirectory(t), "lockdog.service");
  writeFileSync(unit, read("deploy/systemd/lockdog.service").replace("/usr/local/bin/lockdog", LOCKDOG));
  const { status, stderr } = spawnSync("systemd-analyze", ["verify", unit], { encoding: "utf8" });
  assert.equal(status, 0, stderr);
  // A misspelt setting is only a warning.
  assert.doesNotMatch(stderr, /lockdog\.service/);
  run("systemd-analyze", "security", "--offline=true", "--threshold=15", unit);
});
