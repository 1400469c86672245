// ESLint lives here with the project's only npm packages. `make lint` runs it from the root.
import js from "@eslint/js";

export default [
  { ignores: ["build/"] },
  js.configs.recommended,
  { rules: { eqeqeq: "error", "max-len": ["error", 100], "prefer-const": "error" } },
];
