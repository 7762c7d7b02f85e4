// Validates dashboards/ against Grafana's published schema, the types in @grafana/schema.
// tests/drill/dashboards.rs runs their queries.

import assert from "node:assert/strict";
import { readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import Ajv from "ajv";
import { createGenerator } from "ts-json-schema-generator";
import { ROOT } from "./support.js";

const TYPES = join(ROOT, "tests/kit/node_modules/@grafana/schema/dist/types/raw");
const ajv = new Ajv({ allErrors: true, strict: false });
const generators = new Map();

/** What is wrong with `value` as the `type` of one of Grafana's modules. */
function problems(module, type, value) {
  if (!generators.has(module)) {
    const path = join(TYPES, module, "x/types.gen.d.ts");
    generators.set(module, createGenerator({ path, skipTypeCheck: true, jsDoc: "none" }));
  }
  const name = `${module}/${type}`;
  if (!ajv.getSchema(name)) ajv.addSchema(generators.get(module).createSchema(type), name);
  return ajv.validate(name, value) ? [] : ajv.errors.map((e) => `${e.instancePath} ${e.message} ${JSON.stringify(e.params)}`);
}

/** The dashboard's own type accepts any panel options, so each panel is checked against its own. */
function panelProblems({ type, options, fieldConfig: { defaults, overrides } }) {
  const module = `composable/${type.replace("-", "")}/panelcfg`;
  const overridden = overrides.flatMap(({ properties }) => properties).filter(({ id }) => id.startsWith("custom."));
  const customs = [defaults.custom, ...overridden.map(({ id, value }) => ({ [id.slice("custom.".length)]: value }))];
  return [
    ...problems(module, "Options", options),
    ...customs.filter(Boolean).flatMap((custom) => problems(module, "FieldConfig", custom)),
  ];
}

const overlap = (a, b) => a.x < b.x + b.w && b.x < a.x + a.w && a.y < b.y + b.h && b.y < a.y + a.h;
const load = (file) => JSON.parse(readFileSync(join(ROOT, "dashboards", file), "utf8"));

for (const file of readdirSync(join(ROOT, "dashboards"))) {
  const dashboard = load(file);
  const panels = dashboard.panels.filter(({ type }) => type !== "row");

  test(`${file} fits Grafana's schema`, () => {
    assert.deepEqual(problems("dashboard", "Dashboard", dashboard), []);
    for (const panel of panels) assert.deepEqual(panelProblems(panel), [], panel.title);
  });

  test(`${file} is laid out, labelled and wired to its variables`, () => {
    assert.deepEqual(dashboard.templating.list.map(({ name }) => name), ["datasource", "target", "service", "group"]);
    for (const panel of dashboard.panels) {
      const clashes = dashboard.panels.filter((other) => other.id === panel.id || overlap(other.gridPos, panel.gridPos));
      assert.deepEqual(clashes.map(({ title }) => title), [panel.title]);
      assert.ok(panel.gridPos.x + panel.gridPos.w <= 24, panel.title);
    }
    for (const { title, description, datasource, fieldConfig, targets } of panels) {
      assert.ok(description && fieldConfig.defaults.unit, title);
      assert.equal(datasource.uid, "${datasource}", title);
      assert.equal(title.endsWith("(library)"), targets.some(({ expr }) => expr.includes("$service")), title);
    }
  });
}

test("the schema rejects a misspelt field, a bad value and an unknown option", () => {
  const dashboard = load("overview.json");
  const stat = dashboard.panels.find(({ type }) => type === "stat");
  assert.notDeepEqual(problems("dashboard", "Dashboard", { ...dashboard, refesh: "5s" }), []);
  assert.notDeepEqual(panelProblems({ ...stat, options: { ...stat.options, colorMode: "loud" } }), []);
  assert.notDeepEqual(panelProblems({ ...stat, options: { ...stat.options, sparkle: true } }), []);
});
