// Run from the repository's root, so that the status page's scripts are linted too.

import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { files: ["src/web/page/*.js"], languageOptions: { globals: globals.browser } },
  // The page's tests also hold functions that run in the browser.
  { files: ["tests/kit/*.js"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
